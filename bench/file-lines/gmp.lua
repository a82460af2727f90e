require "lines"(require("gmp").fs.lines)
