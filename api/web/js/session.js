// Who is signed in. The token is kept in localStorage; with a client certificate there is none.

const TOKEN_KEY = "xjob.token";
const session = { token: null, me: null };

/** Takes the token of a link such as `#token=…`, and removes it from the address and the history. */
function takeLinkedToken() {
  if (location.hash.startsWith("#/")) return null;
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  history.replaceState(null, "", "#/jobs");
  return token;
}

async function signIn(token) {
  if (token && !/^[!-~]+$/.test(token)) throw new ApiError(401, "That is not a token.");
  session.me = await getJson("me", { token });
  session.token = token;
  if (token) localStorage.setItem(TOKEN_KEY, token);
  showRoute();
}

function signOut(reason) {
  session.token = session.me = null;
  localStorage.removeItem(TOKEN_KEY);
  showSignIn(reason);
}

async function resumeSession(linkedToken) {
  const token = linkedToken ?? localStorage.getItem(TOKEN_KEY);
  session.token = session.me = null;
  try {
    await signIn(token);
  } catch (error) {
    if (error.status === 401 && !linkedToken) localStorage.removeItem(TOKEN_KEY);
    showSignIn(error.status === 401 && !token ? "" : error.message);
  }
}

function showSignIn(reason = "") {
  const token = h("input", { name: "token", type: "password", required: true, autocomplete: "off" });
  const hint = [
    "Your administrator gives you one. On your own machine, open the link that ",
    h("code", "xjob ui"),
    " prints.",
  ];
  const content = [h("h1", "Sign in"), field("Token", token, hint), h("button.primary", "Sign in")];
  const element = form("form.card.stack.sign-in", content, (values) => signIn(values.token.trim()));
  element.querySelector(".problem").textContent = reason;
  openPage("Sign in").root.append(element);
  token.focus();
}
