// Tokenises stdin with VS Code's own engine, and prints [text, innermost scope] pairs as JSON.
// usage: node tokenize.js source.relay|text.html.markdown

const fs = require("node:fs");
const path = require("node:path");

const extension = path.join(__dirname, "../../editors/vscode");
const locate = (name) => require.resolve(name, { paths: [extension] });
const oniguruma = require(locate("vscode-oniguruma"));
const textmate = require(locate("vscode-textmate"));
const { grammars } = require(path.join(extension, "package.json")).contributes;

async function loadGrammar(scopeName) {
  const found = grammars.find((grammar) => grammar.scopeName === scopeName);
  // Markdown's own grammar comes with VS Code. An empty one is enough to be injected into.
  return found ? require(path.join(extension, found.path)) : { scopeName, patterns: [] };
}

async function main() {
  await oniguruma.loadWASM(fs.readFileSync(locate("vscode-oniguruma/release/onig.wasm")));
  const registry = new textmate.Registry({
    onigLib: Promise.resolve(oniguruma),
    loadGrammar,
    getInjections: (scope) =>
      grammars.filter((found) => found.injectTo?.includes(scope)).map((found) => found.scopeName),
  });
  const grammar = await registry.loadGrammar(process.argv[2]);
  const pairs = [];
  let stack = textmate.INITIAL;
  for (const line of fs.readFileSync(0, "utf-8").split("\n")) {
    const { tokens, ruleStack } = grammar.tokenizeLine(line, stack);
    for (const { startIndex, endIndex, scopes } of tokens) {
      pairs.push([line.slice(startIndex, endIndex), scopes.at(-1)]);
    }
    stack = ruleStack;
  }
  console.log(JSON.stringify(pairs));
}

main();
