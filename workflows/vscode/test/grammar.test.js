// Tokenizes with the two libraries that VS Code itself uses.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { before, test } = require("node:test");
const oniguruma = require("vscode-oniguruma");
const textmate = require("vscode-textmate");

let grammar;

before(async () => {
  await oniguruma.loadWASM(fs.readFileSync(require.resolve("vscode-oniguruma/release/onig.wasm")));
  const registry = new textmate.Registry({
    onigLib: Promise.resolve(oniguruma),
    loadGrammar: async () => require("../syntaxes/loom.tmLanguage.json"),
  });
  grammar = await registry.loadGrammar("source.loom");
});

function scopes(text) {
  const found = new Map();
  let state = textmate.INITIAL;
  for (const line of text.split("\n")) {
    const { tokens, ruleStack } = grammar.tokenizeLine(line, state);
    for (const token of tokens) found.set(line.slice(token.startIndex, token.endIndex), token.scopes.at(-1));
    state = ruleStack;
  }
  return found;
}

const CASES = {
  'agent claims-desk { model: "x" }': { agent: "storage.type", "claims-desk": "entity.name.type", model: "support.type.property-name" },
  "workflow Main(topic) {": { Main: "entity.name.function", topic: "variable.other" },
  'delegate "Hi {a.b}\\n" to Writer -> note': {
    delegate: "keyword.control",
    "{a.b}": "variable.other.placeholder",
    "\\n": "constant.character.escape",
    Writer: "entity.name.type",
    note: "variable.other",
  },
  "run Pay(max = 3) timeout 500ms": { Pay: "entity.name.function", max: "variable.parameter", timeout: "keyword.other", "500ms": "constant.numeric" },
  'note "http://x" // why': { "http://x": "string.quoted.double", "// why": "comment.line.double-slash" },
  'note "one\nloop\\\\" halt x': { loop: "string.quoted.double", halt: "keyword.control" },
  'note "say \\"to\\" {not one}" sleep 2 days': { " {not one}": "string.quoted.double", "2 days": "constant.numeric" },
  '// a " here\nreturn true': { return: "keyword.control", true: "constant.language" },
  "expecting { a: list<number> }": { expecting: "keyword.other", list: "support.type", number: "support.type" },
  "alt (loop-count == settle.note)": { "loop-count": "variable.other", "settle.note": "variable.other", "==": "keyword.operator" },
  "api_key: env.KEY": { "env.KEY": "variable.language" },
  "climb when it's >= 96% and c in ['pay']": { "it's": "variable.other", "96%": "constant.numeric", "'pay'": "string.quoted.single" },
};

for (const [text, expected] of Object.entries(CASES)) {
  test(JSON.stringify(text), () => {
    const found = scopes(text);
    for (const [word, scope] of Object.entries(expected)) assert.equal(found.get(word), `${scope}.loom`, word);
  });
}
