// Requests to the server. A failure is an Error with the response's `status`, which is 0 if there was none.

const token = new URLSearchParams(location.search).get("token");

export async function call(method, path, query = {}, body) {
  const response = await fetch(`api/${path}?${new URLSearchParams({ ...query, token })}`, {
    method,
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  }).catch(() => {
    throw Object.assign(new Error("The server does not answer. Is `surgtwin review` still running?"), { status: 0 });
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(detail[0]?.msg ?? detail), { status: response.status });
}

export const json = async (...request) => (await call(...request)).json();
export const bytes = async (...request) => new Uint8Array(await (await call(...request)).arrayBuffer());
export const bitmap = async (...request) => createImageBitmap(await (await call(...request)).blob());
