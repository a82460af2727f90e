// stylua.cjs [--check] FILE...: formats Lua files with StyLua's own WebAssembly build, as
// .stylua.toml says. conda-forge's StyLua parses only Lua 5.1, which has no `<close>`.
const fs = require("fs");
const stylua = require("@johnnymorganz/stylua");

const enumerations = {
  syntax: stylua.LuaVersion,
  indent_type: stylua.IndentType,
  call_parentheses: stylua.CallParenType,
};

function readConfig() {
  const config = stylua.Config.new();
  for (const [, key, text] of fs.readFileSync(".stylua.toml", "utf8").matchAll(/^(\w+) = (.*)$/gm)) {
    const value = JSON.parse(text);
    config[key] = typeof value === "string" ? enumerations[key][value] : value;
  }
  return config;
}

const check = process.argv[2] === "--check";
for (const file of process.argv.slice(check ? 3 : 2)) {
  try {
    const source = fs.readFileSync(file, "utf8");
    const tidy = stylua.formatCode(source, readConfig(), null, stylua.OutputVerification.None);
    if (tidy === source) continue;
    if (check) throw "not formatted; run scripts/lint --fix";
    fs.writeFileSync(file, tidy);
  } catch (problem) {
    console.error(`${file}: ${problem}`);
    process.exitCode = 1;
  }
}
