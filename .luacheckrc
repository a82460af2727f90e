std = "lua54"
max_line_length = 100
exclude_files = { "build*/" }
files["spec/"] = { std = "+busted" }
-- Stubs name their arguments and never use them.
files["lua/gmp/meta/"] = { unused = false, max_line_length = false }
