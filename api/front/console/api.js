// The public REST API, with one token.

const ANSWER_BYTES_MAX = 16 * 2 ** 20;
const LINE_LENGTH_MAX = 64 * 2 ** 10;

export class ApiError extends Error {
  /** The status is 0 if there was no answer. */
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }

  /** The daemon says "too_many_attempts" only to a token that is not live. */
  get refusesToken() {
    return this.status === 401 || this.code === "too_many_attempts";
  }
}

/** For a template: route`/v1/vms/${id}` encodes each value. */
export function route(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

async function* pieces(response) {
  const reader = response.body.getReader();
  try {
    for (let piece; !(piece = await reader.read()).done; ) yield piece.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

async function readJson(response, bytesMax) {
  const decoder = new TextDecoder();
  let [text, bytes] = ["", 0];
  for await (const piece of pieces(response)) {
    if ((bytes += piece.length) > bytesMax) throw new ApiError(0, "too_large", "the answer is too large");
    text += decoder.decode(piece, { stream: true });
  }
  return JSON.parse(text);
}

async function* readLines(response) {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const piece of pieces(response)) {
    const lines = (rest + decoder.decode(piece, { stream: true })).split("\n");
    rest = lines.pop();
    if (rest.length > LINE_LENGTH_MAX) throw new ApiError(0, "too_large", "a line is too long");
    for (const line of lines) yield JSON.parse(line);
  }
}

/** Resolves after that time, or at once when the signal aborts. */
export function pause(milliseconds, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", end);
  });
}

export class Api {
  #token;
  #onRefusal;

  /** `onRefusal` gets the error of any request whose token the daemon does not take. */
  constructor(token, onRefusal) {
    this.#token = token;
    this.#onRefusal = onRefusal;
  }

  async #send(method, path, body, signal) {
    const response = await fetch(path, {
      method,
      signal,
      body: body && JSON.stringify(body),
      headers: { Authorization: `Bearer ${this.#token}` },
      // A guest's page can set cookies for the whole domain.
      credentials: "omit",
      cache: "no-store",
      redirect: "error",
    }).catch(() => {
      throw new ApiError(0, "no_answer", "the front does not answer");
    });
    if (response.ok) return response;
    const answer = await readJson(response, ANSWER_BYTES_MAX).catch(() => null);
    const message = answer?.error?.message ?? `the answer has the status ${response.status}`;
    const error = new ApiError(response.status, answer?.error?.code, message);
    if (error.refusesToken) this.#onRefusal(error);
    throw error;
  }

  async get(path, signal, bytesMax = ANSWER_BYTES_MAX) {
    return readJson(await this.#send("GET", path, undefined, signal), bytesMax);
  }

  async post(path, body) {
    return readJson(await this.#send("POST", path, body), ANSWER_BYTES_MAX);
  }

  /** Resolves to an iterator over the lines, once the daemon has begun the stream. */
  async stream(path, signal) {
    return readLines(await this.#send("GET", path, undefined, signal));
  }

  socket(path) {
    const url = location.origin.replace(/^http/, "ws") + path;
    return new WebSocket(url, ["cloche", `cloche.token.${this.#token}`]);
  }
}
