/* values.c: a libFuzzer target for the value codec.
 *
 * Messages never come from outside the process, so the input is not a message: it makes the choices
 * that build a value, which must come out of a shared channel as it went in.
 */
#include "driver.h"

static const char driver[] =
    "local graphs = require 'spec.support.graphs'\n"
    "local channel = require('spec.support.values').shared_channel()\n"
    "return function(input)\n"
    "  local at = 0\n"
    "  local function choose(n) at = at + 1; return (input:byte(at) or 0) % n + 1 end\n"
    "  local tables = graphs.make(choose, #input // 4)\n"
    "  channel:send(tables)\n"
    "  graphs.compare(tables, channel:recv())\n"
    "end";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  return run_driver(driver, data, size);
}
