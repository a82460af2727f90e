require "readers"(1)
