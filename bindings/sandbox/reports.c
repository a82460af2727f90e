/* reports.c: a sandbox's errors as text, and its warnings to the host.
 *
 * Untrusted code chooses both the words and their number, so a warning is one short line with no
 * control characters, and there are only a few a second.
 */
#include "base/text.h"
#include "sandbox/sandbox.h"

enum { REPORTS_PER_SECOND = 10, LONGEST_REPORT = 1024 };

const char gmprt_lua_sandbox_no_text[] = "(an error that has no text)";

void gmprt_lua_sandbox_warn(gmprt_lua_sandbox *box, const char *what, const char *detail,
                            size_t length) {
  gmprt_time now = gmprt_clock();
  if (now - box->reports_since >= GMPRT_SECOND) {
    box->reports_since = now;
    box->reports = 0;
  }
  if (box->reports == REPORTS_PER_SECOND)
    return;
  box->reports++;
  char words[LONGEST_REPORT], origin[2 * LUA_IDSIZE];
  gmprt_text text = GMPRT_TEXT_IN(words);
  gmprt_text_add(&text, box->chunk_name + 1);
  gmprt_text_add(&text, what);
  gmprt_text_escape(&text, detail, length < sizeof words ? length : sizeof words, GMPRT_AS_LINE);
  (void)snprintf(origin, sizeof origin, "the sandbox was made at %s:%d",
                 box->site.source ? box->site.source : "?", box->site.line);
  gmprt_lua_failure *warning =
      gmprt_lua_failure_of_text(box->heap->lua_rt, words, gmprt_text_length(&text), origin);
  if (!warning)
    return;
  warning->severity = GMPRT_LUA_WARNING;
  gmprt_lua_failure_report(box->heap, warning, 0);
  gmprt_lua_failure_release(warning);
}

static int call_tostring(lua_State *L) {
  luaL_tolstring(L, 1, NULL);
  return 1;
}

bool gmprt_lua_sandbox_to_text(lua_State *L, gmprt_lua_sandbox *box) {
  lua_pushcfunction(L, call_tostring);
  lua_insert(L, -2);
  if (lua_pcall(L, 1, 1, 0) == LUA_OK)
    return true;
  gmprt_lua_sandbox_note_error(L, box);
  return false;
}

void gmprt_lua_sandbox_report(lua_State *L, gmprt_lua_sandbox *box) {
  gmprt_lua_sandbox_note_error(L, box);
  if (!gmprt_lua_sandbox_is_halting(box) && !gmprt_lua_is_canceled(L, -1)) {
    const char *text = gmprt_lua_sandbox_no_text;
    size_t length = strlen(text);
    if (gmprt_lua_sandbox_to_text(L, box))
      text = lua_tolstring(L, -1, &length);
    if (!gmprt_lua_sandbox_is_halting(box)) /* Its __tostring may have passed a limit. */
      gmprt_lua_sandbox_warn(box, " has an uncaught error: ", text, length);
  }
  lua_pop(L, 1);
}
