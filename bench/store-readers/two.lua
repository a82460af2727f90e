require "readers"(2)
