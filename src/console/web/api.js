// Requests to the console's server.

/** gRPC's codes. */
export const Code = { permissionDenied: 7, outOfRange: 11, unimplemented: 12, unavailable: 14 };

export class ApiError extends Error {
  /** @param {{ code: number, message: string }} refusal */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** @type {(error: unknown, code: number) => boolean} */
export const hasCode = (error, code) => error instanceof ApiError && error.code === code;

/** Moves the token out of the address, so that a copied link does not carry it. */
export function takeToken() {
  const token = /^#token=([\w-]+)/.exec(location.hash)?.[1];
  if (token) {
    localStorage.setItem("token", token);
    history.replaceState(null, "", "#/cluster");
  }
  return Boolean(token);
}

/** @type {(route: string, body: object, signal?: AbortSignal) => Promise<Response>} */
async function post(route, body, signal) {
  const headers = { authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`/api/${route}`, { method: "POST", headers, body: JSON.stringify(body), signal }).catch(
    () => {
      throw new ApiError({
        code: Code.unavailable,
        message: "The console does not answer. Is it still running?",
      });
    },
  );
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new ApiError(isJson ? await response.json() : { code: Code.unavailable, message: await response.text() });
}

/** @type {<R extends keyof Answers>(route: R, body?: object, signal?: AbortSignal) => Promise<Answers[R]>} */
export const ask = async (route, body = {}, signal = undefined) => (await post(route, body, signal)).json();

/**
 * Leaving the loop ends the call.
 * @template {keyof StreamedAnswers} R
 * @param {R} route
 * @param {object} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<StreamedAnswers[R]>}
 */
export async function* follow(route, body, signal) {
  const reader = (await post(route, body, signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (let part = await reader?.read(); part && !part.done; part = await reader?.read()) {
      const lines = (rest + part.value).split("\n");
      rest = lines.pop() ?? "";
      for (const { result, error } of lines.map((line) => JSON.parse(line))) {
        if (error) throw new ApiError(error);
        yield result;
      }
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
}
