require "readers"(2, { max_bytes = 16 << 20 })
