require "nginx"("get", 20000000)
