// Module hooks that let Node load code written for Cloudflare's runtime.
const runtime = `
  export class DurableObject {}
  export class RpcTarget {}
  export class WorkerEntrypoint {}
  export const env = { Sandbox: true, WarmPool: true, SANDBOX_API_KEY: true };
  export const tracing = undefined;`;

export function resolve(specifier, context, next) {
  if (specifier === "cloudflare:workers") {
    return { url: `data:text/javascript,${encodeURIComponent(runtime)}`, shortCircuit: true };
  }
  const forBundlers = context.parentURL?.includes("/@cloudflare/containers/") && /^\..*\/[a-z]+$/.test(specifier);
  return next(forBundlers ? `${specifier}.js` : specifier, context);
}
