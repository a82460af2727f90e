-- nginx with LuaJIT, as OpenResty has it. ../responder/drive.lua runs it with these settings.
return [[
init_worker_by_lua_block {
  assert(jit.status())
  io.stdout:write("$address\n")
  io.stdout:flush()
}
server {
  listen $address;
  keepalive_requests 1000000000;
  default_type text/plain;
  location / {
    content_by_lua_block {
      local path = ngx.var.uri
      ngx.header.content_length = #path
      ngx.print(path)
    }
  }
}
]]
