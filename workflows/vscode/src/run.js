// Runs a workflow in a terminal. The program is started with a list of arguments, and no shell reads them.
const path = require("node:path");
const vscode = require("vscode");

async function ask(parameters) {
  const names = Object.keys(parameters);
  if (!names.length) throw new Error("This script has no workflow to run.");
  const workflow = names.length === 1 ? names[0] : await vscode.window.showQuickPick(names, { title: "Workflow" });
  if (workflow === undefined) return undefined;
  const options = [`--workflow=${workflow}`];
  for (const name of parameters[workflow]) {
    const value = await vscode.window.showInputBox({ title: workflow, prompt: name, ignoreFocusOut: true });
    if (value === undefined) return undefined;
    options.push(`--input=${name}=${value}`);
  }
  return options;
}

async function run(program, document, script) {
  if (document.isUntitled) throw new Error("Save the script to a file first.");
  const options = await ask(script.parameters);
  if (!options) return;
  const folder = vscode.workspace.getWorkspaceFolder(document.uri);
  const cwd = folder?.uri.fsPath ?? path.dirname(script.entry);
  // VS Code fills in ${...} in a task, and ${command:...} runs a command. It has no way to escape that.
  const unsafe = [program, script.entry, cwd, ...options].find((text) => text.includes("${"));
  if (unsafe) throw new Error('VS Code would expand the "${" in this path or input. Use ripstop run in a terminal.');
  for (const open of vscode.workspace.textDocuments) {
    if (open.languageId === "loom" && open.isDirty && !open.isUntitled && !(await open.save())) return;
  }
  const more = vscode.workspace.getConfiguration("ripstop", document.uri).get("runArguments");
  const execution = new vscode.ProcessExecution(program, ["run", script.entry, ...more, ...options], { cwd });
  const scope = folder ?? vscode.TaskScope.Workspace;
  const task = new vscode.Task({ type: "ripstop" }, scope, "run", "ripstop", execution, []);
  task.presentationOptions = { focus: true }; // a run may ask for an approval
  await vscode.tasks.executeTask(task);
}

module.exports = { run };
