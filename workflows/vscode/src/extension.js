// Starts `ripstop lsp` and adds two commands. Until the workspace is trusted it does neither.
const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient, TransportKind } = require("vscode-languageclient/node");
const { page } = require("./graph");
const { run } = require("./run");

let client;

function program() {
  const given = vscode.workspace.getConfiguration("ripstop").get("path").trim() || "ripstop";
  const folder = vscode.workspace.workspaceFolders?.[0];
  return folder && path.basename(given) !== given ? path.resolve(folder.uri.fsPath, given) : given;
}

async function restart(watcher) {
  await deactivate();
  client = new LanguageClient(
    "ripstop",
    { command: program(), args: ["lsp"], transport: TransportKind.stdio },
    {
      documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "loom" })),
      synchronize: { fileEvents: watcher },
    },
  );
  await client.start().catch(() => {
    vscode.window.showErrorMessage("Cannot start ripstop lsp. Run pip install 'ripstop[lsp]', or set ripstop.path.");
  });
}

function workflowsOf(document) {
  return client.sendRequest("ripstop/workflows", { uri: document.uri.toString() });
}

async function preview(document) {
  const title = `Graph of ${path.basename(document.fileName)}`;
  const options = { enableScripts: false, localResourceRoots: [] };
  const first = page(await workflowsOf(document));
  const panel = vscode.window.createWebviewPanel("ripstop.graph", title, vscode.ViewColumn.Beside, options);
  panel.webview.html = first;
  let timer;
  let closed = false;
  const redraw = async () => {
    const script = await workflowsOf(document);
    if (!closed) panel.webview.html = page(script);
  };
  const watching = vscode.workspace.onDidChangeTextDocument((change) => {
    if (change.document.languageId !== "loom") return;
    clearTimeout(timer);
    timer = setTimeout(redraw, 400);
  });
  panel.onDidDispose(() => {
    closed = true;
    clearTimeout(timer);
    watching.dispose();
  });
}

function command(name, act) {
  return vscode.commands.registerCommand(name, async (uri) => {
    const document = uri ? await vscode.workspace.openTextDocument(uri) : vscode.window.activeTextEditor?.document;
    if (document?.languageId === "loom") await act(document);
  });
}

async function activate(context) {
  if (!vscode.workspace.isTrusted) {
    context.subscriptions.push(vscode.workspace.onDidGrantWorkspaceTrust(() => activate(context)));
    return;
  }
  const watcher = vscode.workspace.createFileSystemWatcher("**/*.{loom,md}");
  context.subscriptions.push(
    watcher,
    command("ripstop.preview", preview),
    command("ripstop.run", async (document) => run(program(), document, await workflowsOf(document))),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("ripstop.path") && restart(watcher)),
  );
  await restart(watcher);
}

async function deactivate() {
  if (client?.isRunning()) await client.stop();
}

module.exports = { activate, deactivate };
