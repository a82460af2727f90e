/* http.c: a libFuzzer target for the HTTP server, from a connection's bytes to those of its
 * replies.
 *
 * The input is what a client sends. Its outcome must not depend on how it is split into reads. The
 * handler uses the router, the query, the cookies, the form and the conditions of a file.
 */
#include "driver.h"

static const char driver[] =
    "local splits = require 'spec.support.http_splits'\n"
    "return function(input)\n"
    "  if #input > 0 and #input <= 1500 then\n"
    "    splits.compare(input, #input > 1 and { input:byte(-1) * 31 % (#input - 1) + 1 } or {})\n"
    "  end\n"
    "end";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  return run_driver(driver, data, size);
}
