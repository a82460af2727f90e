require "nginx"("incr", 20000000)
