// Starts `relaylite lsp`. Highlighting and snippets need no code, and work without it.

const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

function serverCommand() {
  const command = vscode.workspace.getConfiguration("relaylite").get("path").trim();
  const folder = vscode.workspace.workspaceFolders?.[0];
  const isPath = path.basename(command) !== command;
  return isPath && folder ? path.resolve(folder.uri.fsPath, command) : command;
}

function serverArguments() {
  const plugins = vscode.workspace.getConfiguration("relaylite").get("plugins") ?? [];
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? "";
  return ["lsp", ...plugins.map((file) => `--plugin=${path.resolve(folder, file)}`)];
}

async function start(outputChannel) {
  const command = serverCommand();
  if (!command) return;
  client = new LanguageClient(
    "relaylite",
    "Relay",
    { command, args: serverArguments() },
    { documentSelector: [{ language: "relay" }], outputChannel },
  );
  try {
    await client.start();
  } catch {
    const choice = await vscode.window.showWarningMessage(
      `Cannot run "${command} lsp". Install relaylite[lsp], or say where it is.`,
      "Open Settings",
    );
    if (choice) vscode.commands.executeCommand("workbench.action.openSettings", "relaylite.path");
  }
}

async function stop() {
  if (client?.isRunning()) await client.stop();
}

function activate(context) {
  const output = vscode.window.createOutputChannel("Relay");
  const restart = () => stop().finally(() => start(output));
  context.subscriptions.push(
    output,
    vscode.commands.registerCommand("relaylite.restart", restart),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("relaylite")) restart();
    }),
  );
  start(output);
}

module.exports = { activate, deactivate: stop };
