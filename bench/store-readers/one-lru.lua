require "readers"(1, { max_bytes = 16 << 20 })
