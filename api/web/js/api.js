// Requests to the server.

class ApiError extends Error {
  /** `status` is 0 if the server did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** A request of a page that was left needs no message, and one that was not let in leads to the sign-in form. */
const deservesNotice = (error) => error.name !== "AbortError" && error.status !== 401;

/** A template tag that escapes its values as parts of an address. */
const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

function withQuery(address, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${address}?${new URLSearchParams(given)}` : address;
}

async function send(method, address, { query, body, bytes, signal, headers = {}, token = session.token } = {}) {
  if (token) headers.Authorization = `Bearer ${token}`;
  if (body) headers["Content-Type"] = "application/json";
  if (bytes) headers["Content-Type"] = "application/octet-stream";
  const options = { method, headers, signal, body: bytes ?? (body && JSON.stringify(body)), cache: "no-store" };
  const response = await fetch(withQuery(`v1/${address}`, query), options).catch((error) => {
    throw signal?.aborted ? error : new ApiError(0, "The server cannot be reached.");
  });
  if (response.ok) return response;
  const cause = await response.json().then(
    (reply) => reply.error,
    () => null,
  );
  if (response.status === 401 && session.me && token === session.token) signOut("You are no longer signed in.");
  throw new ApiError(response.status, cause ?? `The server answered ${response.status}.`);
}

const getJson = async (address, options) => (await send("GET", address, options)).json();

async function download(address, query) {
  const response = await send("GET", address, { query });
  const name = response.headers.get("Content-Disposition")?.match(/filename="?([^";]+)/)?.[1];
  saveFile(name ?? "download", await response.blob());
}
