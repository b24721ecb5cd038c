// VS Code and its language client are stand-ins here. The extension's own code and dagre are real.
const assert = require("node:assert/strict");
const Module = require("node:module");
const { test } = require("node:test");
const { page } = require("../src/graph");

async function activated({ trusted = true, entry = "/w/main.loom", typed = "x" } = {}) {
  const seen = { servers: [], tasks: [], panels: [], commands: {} };
  const document = { languageId: "loom", fileName: entry, uri: `file://${entry}` };
  const settings = { path: ".venv/bin/ripstop", runArguments: ["tasks.py"] };
  const folder = { uri: { fsPath: "/w" } };
  const vscode = {
    workspace: {
      isTrusted: trusted,
      workspaceFolders: [folder],
      textDocuments: [document],
      getWorkspaceFolder: () => folder,
      getConfiguration: () => ({ get: (name) => settings[name] }),
      onDidGrantWorkspaceTrust: (then) => (seen.trust = () => ((vscode.workspace.isTrusted = true), then())),
      createFileSystemWatcher() {},
      onDidChangeConfiguration() {},
      onDidChangeTextDocument() {},
    },
    window: {
      activeTextEditor: { document },
      showInputBox: async () => typed ?? undefined,
      createWebviewPanel: (...given) => seen.panels[seen.panels.push({ options: given[3], webview: {}, onDidDispose() {} }) - 1],
    },
    commands: { registerCommand: (name, act) => (seen.commands[name] = act) },
    tasks: { executeTask: (task) => seen.tasks.push(task.execution) },
    ViewColumn: {},
    ProcessExecution: function (program, args) { this.command = [program, ...args]; },
    Task: function (...given) { this.execution = given[4].command; },
  };
  class LanguageClient {
    constructor(name, server) { this.server = server; }
    async start() { seen.servers.push([this.server.command, ...this.server.args]); }
    async sendRequest() { return { entry, complete: true, parameters: { Main: ["topic"] }, nodes: [], edges: [] }; }
  }
  const standIns = { vscode, "vscode-languageclient/node": { LanguageClient, TransportKind: {} } };
  const load = Module._load;
  Module._load = (name, ...rest) => standIns[name] ?? load(name, ...rest);
  for (const name of ["../src/extension", "../src/run"]) delete require.cache[require.resolve(name)];
  const extension = require("../src/extension");
  Module._load = load;
  await extension.activate({ subscriptions: [] });
  return seen;
}

test("nothing starts until the workspace is trusted", async () => {
  const seen = await activated({ trusted: false });
  assert.deepEqual([seen.servers, seen.commands], [[], {}]);
  await seen.trust();
  assert.deepEqual(seen.servers, [["/w/.venv/bin/ripstop", "lsp"]]);
  assert.deepEqual(Object.keys(seen.commands), require("../package.json").contributes.commands.map((each) => each.command));
});

test("a file's name and an input are each one argument", async () => {
  const entry = "/w/a b; $(echo c) `d` 'e\".loom";
  const seen = await activated({ entry, typed: "x && y" });
  await seen.commands["ripstop.run"]();
  assert.deepEqual(seen.tasks, [["/w/.venv/bin/ripstop", "run", entry, "tasks.py", "--workflow=Main", "--input=topic=x && y"]]);
});

test("a name that VS Code would expand is refused", async () => {
  const seen = await activated({ entry: "/w/${command:x}.loom" });
  await assert.rejects(seen.commands["ripstop.run"](), /would expand/);
  assert.deepEqual(seen.tasks, []);
});

test("Escape at an input runs nothing", async () => {
  const seen = await activated({ typed: null });
  await seen.commands["ripstop.run"]();
  assert.deepEqual(seen.tasks, []);
});

test("the preview allows no script and no request", async () => {
  const seen = await activated();
  await seen.commands["ripstop.preview"]();
  assert.deepEqual(seen.panels[0].options, { enableScripts: false, localResourceRoots: [] });
  assert.match(seen.panels[0].webview.html, /content="default-src 'none'; style-src 'nonce-[\w-]+'"/);
});

test("a script's text stays text in the graph", () => {
  const node = (id) => ({ id, workflow: "Main", kind: "note", label: "<img src=x>\n&", file: "</title>", line: 1 });
  const edge = (source, target) => ({ source, target, label: "<b>", kind: "next" });
  const html = page({ complete: true, nodes: [node("a"), node("b")], edges: [edge("a", "b"), edge("b", "a"), edge("a", "a")] });
  assert.doesNotMatch(html, /<img|<b>|<title><|NaN|undefined/);
  assert.deepEqual([html.match(/<rect/g).length, html.match(/<polyline/g).length], [2, 3]);
});
