/* reports.c: a sandbox's errors as text, and its warnings to the host.
 *
 * Untrusted code chooses both the words and their number, so a warning is one short line with no
 * control characters, its traceback is short too, and there are only a few a second.
 */
#include "inspect/inspect.h"
#include "sandbox/sandbox.h"

enum { REPORTS_PER_SECOND = 10, LONGEST_REPORT = 1024, MOST_FRAMES = 12 };

const char gmprt_lua_sandbox_no_text[] = "(an error that has no text)";

/* Reads only the sandbox's constants, so any thread may call it. */
static void tell_host(gmprt_lua_rt *lua_rt, const gmprt_lua_sandbox *box, const char *what,
                      const char *detail, size_t length, const char *traceback) {
  char words[LONGEST_REPORT], origin[sizeof box->traceback.text + (size_t)2 * LUA_IDSIZE];
  gmprt_text text = GMPRT_TEXT_IN(words);
  gmprt_text_add(&text, box->chunk_name + 1);
  gmprt_text_add(&text, what);
  gmprt_text_escape(&text, detail, length < sizeof words ? length : sizeof words, GMPRT_AS_LINE);
  (void)snprintf(origin, sizeof origin, "%sthe sandbox was made at %s:%d", traceback,
                 box->site.source ? box->site.source : "?", box->site.line);
  gmprt_lua_failure *warning =
      gmprt_lua_failure_of_text(lua_rt, words, gmprt_text_length(&text), origin);
  if (!warning)
    return;
  warning->severity = GMPRT_LUA_WARNING;
  gmprt_lua_failure_report(lua_rt->main, warning, 0);
  gmprt_lua_failure_release(warning);
}

static bool may_warn(gmprt_lua_sandbox *box) {
  gmprt_time now = gmprt_clock();
  if (now - box->reports_since >= GMPRT_SECOND) {
    box->reports_since = now;
    box->reports = 0;
  }
  if (box->reports == REPORTS_PER_SECOND)
    return false;
  box->reports++;
  return true;
}

void gmprt_lua_sandbox_warn_of_halt(gmprt_lua_sandbox *box, gmprt_lua_sandbox_reason reason) {
  const char *limit = gmprt_lua_sandbox_reasons[reason];
  if (may_warn(box))
    tell_host(box->heap->lua_rt, box, " was halted between runs, at its limit: ", limit,
              strlen(limit), "");
}

/* Getting stuck takes so long that these need no limit. */
void gmprt_lua_sandbox_warn_of_stuck(gmprt_lua_rt *lua_rt, const gmprt_lua_sandbox *box) {
  tell_host(lua_rt, box, " is stuck between runs, in a C call that cannot be interrupted", "", 0,
            "");
}

/* luaL_traceback would search all the globals for each frame's name, and would pass on the control
 * characters in a chunk's. */
int gmprt_lua_sandbox_keep_traceback(lua_State *L) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_at(L);
  gmprt_text text = GMPRT_TEXT_IN(box->traceback.text);
  text.end -= sizeof "\n";
  gmprt_text_add(&text, "stack traceback:");
  lua_Debug frame;
  for (int level = 1; level <= MOST_FRAMES && lua_getstack(L, level, &frame); level++)
    if (lua_getinfo(L, "Sln", &frame) && frame.currentline > 0) {
      gmprt_text_add(&text, "\n\t");
      gmprt_lua_add_frame(&text, &frame);
    }
  memcpy(text.at, "\n", sizeof "\n");
  box->traceback.goroutine = gmprt_lua_current(box->heap)->id;
  return 1;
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

/* The error's __tostring may block, and another goroutine fail meanwhile. */
void gmprt_lua_sandbox_report(lua_State *L, gmprt_lua_sandbox *box) {
  char traceback[sizeof box->traceback.text] = "";
  if (box->traceback.goroutine == gmprt_lua_current(box->heap)->id)
    memcpy(traceback, box->traceback.text, sizeof traceback);
  box->traceback.goroutine = 0;
  gmprt_lua_sandbox_note_error(L, box);
  if (!gmprt_lua_sandbox_is_halting(box) && !gmprt_lua_is_canceled(L, -1)) {
    const char *text = gmprt_lua_sandbox_no_text;
    size_t length = strlen(text);
    if (gmprt_lua_sandbox_to_text(L, box))
      text = lua_tolstring(L, -1, &length);
    if (!gmprt_lua_sandbox_is_halting(box) && may_warn(box)) /* That may have passed a limit. */
      tell_host(box->heap->lua_rt, box, " has an uncaught error: ", text, length, traceback);
  }
  lua_pop(L, 1);
}
