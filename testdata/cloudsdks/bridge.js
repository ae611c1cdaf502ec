// Serves Cloudflare's own bridge code on loopback, and prints its address. Only
// the pool and the containers are replaced: they are the stand-in's, at
// SANDBOX_WORKER_URL. It ends when its input does.
import { createServer } from "node:http";
import { register } from "node:module";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";

register("./workerd-hooks.js", import.meta.url);
const { bridge } = await import("@cloudflare/sandbox/bridge");
const { SANDBOX_WORKER_URL, SANDBOX_API_KEY } = process.env;

async function standIn(method, id, route, body) {
  const headers = { Authorization: `Bearer ${SANDBOX_API_KEY}` };
  const response = await fetch(`${SANDBOX_WORKER_URL}/v1/sandbox/${id}${route}`, { method, headers, body });
  if (response.ok) return response;
  const { error, code } = await response.json();
  throw Object.assign(new Error(error), { code: code === "workspace_read_not_found" ? "FILE_NOT_FOUND" : code });
}

async function* events(response) {
  let pending = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const whole = (pending + text).split("\n\n");
    pending = whole.pop();
    yield* whole.map((event) => event.match(/^event: (.*)\ndata: (.*)$/).slice(1));
  }
}

const container = (id) => ({
  configure: async () => {},
  destroy: () => standIn("DELETE", id, ""),
  async execWithSessionToken(command, _, options = {}) {
    const request = JSON.stringify({ argv: ["bash", "-c", command], cwd: options.cwd });
    for await (const [event, data] of events(await standIn("POST", id, "/exec", request))) {
      if (event === "exit") options.onComplete?.({ exitCode: JSON.parse(data).exit_code });
      else if (event === "error") throw new Error(data);
      else options.onOutput?.(event, Buffer.from(data, "base64").toString());
    }
  },
  writeFile: (path, content, { encoding }) => standIn("PUT", id, `/file${encodeURI(path)}`, Buffer.from(content, encoding)),
  async readFileStream(path) {
    const data = Buffer.from(await (await standIn("GET", id, `/file${encodeURI(path)}`)).arrayBuffer()).toString("base64");
    const parts = [{ type: "metadata", isBinary: true, encoding: "base64" }, { type: "chunk", data }, { type: "complete" }];
    return new Response(parts.map((part) => `data: ${JSON.stringify(part)}\n\n`).join("")).body;
  },
});

const pool = {
  configure: async () => {},
  reportStopped: async () => {},
  lookupContainer: async (id) => id,
  getContainer: async (id) => (await (await standIn("GET", id, "/running")).json()) && id,
};

const namespace = (get) => ({ idFromName: (name) => name, get });
const env = { SANDBOX_API_KEY, Sandbox: namespace(container), WarmPool: namespace(() => pool) };
const worker = bridge({});

const server = createServer(async (incoming, outgoing) => {
  try {
    const { method, headers, url } = incoming;
    const body = method === "GET" ? undefined : Buffer.concat(await incoming.toArray());
    const response = await worker.fetch(new Request(`http://bridge${url}`, { method, headers, body }), env);
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    await pipeline(response.body ? Readable.fromWeb(response.body) : [], outgoing);
  } catch {
    outgoing.destroy();
  }
});
// The bridge goes on writing to a stream whose client has left, which a Worker survives.
process.on("unhandledRejection", () => {});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
process.stdin.on("end", () => process.exit()).resume();
