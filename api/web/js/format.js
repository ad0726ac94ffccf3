// Figures and times in words. What is unknown is a dash.

const DASH = "–";
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

const orDash = (format) => (value) => (value == null ? DASH : format(value));
const sizePower = (size) => Math.min(SIZE_UNITS.length - 1, Math.floor(Math.log2(Math.max(1, Math.abs(size))) / 10));
const twoDigits = (value) => String(value).padStart(2, "0");

const formatCount = orDash((count) => count.toLocaleString("en-US"));
const formatCores = orDash((cores) => cores.toFixed(2));
const formatPercent = orDash((share) => `${Math.round(share * 100)}%`);
const formatNumber = orDash((value) => {
  if (Number.isInteger(value) && Math.abs(value) < 1e15) return formatCount(value);
  return String(Number(value.toPrecision(5)));
});

const formatBytes = orDash((size) => {
  const power = sizePower(size);
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${SIZE_UNITS[power]}`;
});

const formatDuration = orDash((seconds) => {
  if (seconds === 0) return "0s";
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(seconds < 0.01 ? 2 : 3))}ms`;
  if (seconds < 59.95) return `${Number(seconds.toPrecision(3))}s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${twoDigits(whole % 60)}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${twoDigits(Math.floor(whole / 60) % 60)}m`;
  return `${Math.floor(whole / 86400)}d ${twoDigits(Math.floor(whole / 3600) % 24)}h`;
});

/** A place on a job's time axis, as `2.50s` or `1:02:03`, with the digits that tell places `step` apart. */
function formatOffset(seconds, step = 0.001) {
  if (seconds < 0) return `-${formatOffset(-seconds, step)}`;
  const digits = Math.max(0, Math.ceil(-Math.log10(step) - 1e-9));
  const rounded = Number(seconds.toFixed(digits));
  if (rounded < 60) return `${rounded.toFixed(digits)}s`;
  const minutes = Math.floor(rounded / 60);
  const rest = (rounded % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  return minutes < 60 ? `${minutes}:${rest}` : `${Math.floor(minutes / 60)}:${twoDigits(minutes % 60)}:${rest}`;
}

const formatTime = orDash((time) => {
  const date = new Date(time);
  const day = [date.getFullYear(), date.getMonth() + 1, date.getDate()].map(twoDigits).join("-");
  return `${day} ${[date.getHours(), date.getMinutes(), date.getSeconds()].map(twoDigits).join(":")}`;
});

const formatValue = orDash((value) => (typeof value === "number" ? formatNumber(value) : String(value)));

function formatFiredValue({ metric, value }) {
  return typeof value === "number" && /^memory$|_bytes$/.test(metric) ? formatBytes(value) : formatValue(value);
}

const plural = (count, one, many = `${one}s`) => `${formatCount(count)} ${count === 1 ? one : many}`;
const shorten = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const joinKnown = (parts, separator = " · ") => parts.filter(Boolean).join(separator);

function formatCommand(words) {
  const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return words.map(quote).join(" ");
}

/** How a job or a process ended, or "" if that is unknown. */
function formatExit({ exit_code, signal }) {
  if (signal != null) return `signal ${signal}`;
  return exit_code == null ? "" : `exit ${exit_code}`;
}

/** Seconds between two RFC 3339 times. `Date` alone would drop their microseconds. */
function secondsBetween(from, to) {
  const whole = (time) => Date.parse(time.replace(/\.\d+/, "")) / 1000;
  const fraction = (time) => Number(time.match(/\.\d+/)?.[0] ?? 0);
  return whole(to) - whole(from) + (fraction(to) - fraction(from));
}
