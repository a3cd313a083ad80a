// The errand of official_clients.py, on the official TypeScript client. JSON in, JSON out.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const { url, token, era, calls, answers = {}, watch } = JSON.parse(process.argv[1]);
const modern = era === "2026-07-28";
const seen = { results: [], progress: [] };

const client = new Client(
  { name: "errand", version: "1" },
  { versionNegotiation: { mode: modern ? "auto" : "legacy" } },
);
for (const [capability, method, answer] of [
  ["sampling", "sampling/createMessage", answers.sampling],
  ["elicitation", "elicitation/create", answers.elicitation],
  ["roots", "roots/list", answers.list_roots],
]) {
  if (!answer) continue;
  client.registerCapabilities({ [capability]: {} });
  client.setRequestHandler(method, async () => answer);
}
const update = Promise.withResolvers();
client.setNotificationHandler("notifications/resources/updated", update.resolve);

const requestInit = { headers: { Authorization: `Bearer ${token}` } };
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
await client.connect(transport);
seen.era = client.getNegotiatedProtocolVersion();
seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
if (watch && modern) await client.listen({ resourceSubscriptions: [watch] });
else if (watch) await client.subscribeResource({ uri: watch });

const onprogress = ({ progress }) => seen.progress.push(progress);
for (const [name, args] of calls) {
  seen.results.push(await client.callTool({ name, arguments: args }, { onprogress }));
}
seen.updated = watch ? [(await update.promise).params.uri] : [];

if (!modern) await transport.terminateSession();
await client.close();
console.log(JSON.stringify(seen));
