// Calls the tool `desk` of the MCP server that the arguments start, with the official SDK's client,
// and prints what it saw.

const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main() {
  const [command, ...args] = process.argv.slice(2);
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  const { tools } = await client.listTools();
  const progress = [];
  const call = { name: "desk", arguments: { text: "From the SDK." } };
  const result = await client.callTool(call, undefined, { onprogress: ({ message }) => progress.push(message) });
  await client.close();
  console.log(JSON.stringify({ tools: tools.map(({ name }) => name), progress, result }));
}

void main();
