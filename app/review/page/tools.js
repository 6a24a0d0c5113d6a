// The server, and small helpers for the document. Text only ever enters the page as text.

/** The colour of an instrument that matches no instance. */
export const UNNAMED = "#ffffff";

const token = new URLSearchParams(location.search).get("token");

export async function call(method, path, query = {}, body) {
  const response = await fetch(`api/${path}?${new URLSearchParams({ ...query, token })}`, {
    method,
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  }).catch(() => Promise.reject(new Error("The server does not answer. Is `surgtwin review` still running?")));
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(detail[0]?.msg ?? detail), { status: response.status });
}

export const json = async (...request) => (await call(...request)).json();
export const bytes = async (...request) => new Uint8Array(await (await call(...request)).arrayBuffer());
export const bitmap = async (...request) => createImageBitmap(await (await call(...request)).blob());

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function clock(seconds) {
  return new Date(1000 * seconds).toISOString().slice(seconds < 3600 ? 14 : 11, 19);
}

/** Clears a canvas, and returns a pen that counts in CSS pixels. */
export function freshPen(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}
