require "lines"(io.lines)
