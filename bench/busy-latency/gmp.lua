require "busy_latency"(0.5)
