// Drives the Daytona stand-in with Daytona's own SDK, which reads the DAYTONA_* variables.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { Daytona, DaytonaAuthenticationError, DaytonaConflictError, DaytonaNotFoundError } from "@daytonaio/sdk";

const daytona = new Daytona();
async function listed(labels) {
  const ids = [];
  for await (const each of daytona.list({ labels })) ids.push(each.id);
  return ids;
}

await assert.rejects(new Daytona({ apiKey: "wrong" }).create(), DaytonaAuthenticationError);
await assert.rejects(daytona.create({ snapshot: "missing" }), /Snapshot missing not found/);

const labels = { app: "contract", role: "first" };
const sandbox = await daytona.create({ name: "first", labels, autoStopInterval: 30, domainAllowList: "example.com" });
assert.deepEqual([sandbox.state, sandbox.autoStopInterval, sandbox.domainAllowList], ["started", 30, "example.com"]);
await assert.rejects(daytona.create({ name: "first" }), DaytonaConflictError);
const other = await daytona.create({ labels: { app: "contract" } });
await assert.rejects(daytona.create(), /Total CPU limit exceeded/);
assert.deepEqual(await listed({ app: "contract" }), [other.id, sandbox.id]);
assert.deepEqual(await listed(labels), [sandbox.id]);
await sandbox.setAutostopInterval(5);
await sandbox.refreshActivity();
assert.equal((await daytona.get("first")).autoStopInterval, 5);

const result = await sandbox.process.executeCommand('echo "$A $PWD"; echo e >&2; exit 3', "/tmp", { A: "b" });
assert.deepEqual([result.exitCode, result.result], [3, "b /tmp\ne\n"]);
assert.equal((await sandbox.process.executeCommand("printf '\\377'")).result, "\uFFFD");
await assert.rejects(sandbox.process.executeCommand("sleep 60", undefined, undefined, 1), /timeout/);

const bytes = randomBytes(300_000);
await sandbox.fs.uploadFile(bytes, "/tmp/a/b.bin");
await assert.rejects(sandbox.fs.downloadFile("/tmp/zz"));
await sandbox.stop();
assert.equal(sandbox.state, "stopped");
await assert.rejects(sandbox.process.executeCommand("true"), /Is the Sandbox started\?/);
await sandbox.start();
assert.ok(bytes.equals(await sandbox.fs.downloadFile("/tmp/a/b.bin")));

await sandbox.delete();
await other.delete();
await assert.rejects(daytona.get(sandbox.id), DaytonaNotFoundError);
console.log("passed");
