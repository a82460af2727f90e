/* main.c: `game SCRIPT [ARGUMENT...]`, a small SDL2 engine whose game is written in Lua.
 *
 * It knows nothing of goroutines. It opens gmp, and calls the script's `frame` once a frame; that
 * function calls gmp.step. Goroutines of the main heap run on this thread, so they may use SDL.
 */
#include <SDL.h>
#include <gmprt_lua.h>
#include <lualib.h>

enum { WIDTH = 768, HEIGHT = 480, FRAME_MILLISECONDS = 16 };

static SDL_Window *window;
static SDL_Renderer *renderer;

/* What the script can call */

static void use_color(lua_State *L) {
  lua_Integer rgb = luaL_checkinteger(L, 1);
  SDL_SetRenderDrawColor(renderer, rgb >> 16 & 255, rgb >> 8 & 255, rgb & 255, 255);
}

static float coordinate(lua_State *L, int index) { return (float)luaL_checknumber(L, index); }

/* engine.box(color, x, y, width, height) */
static int box(lua_State *L) {
  use_color(L);
  SDL_FRect area = {coordinate(L, 2), coordinate(L, 3), coordinate(L, 4), coordinate(L, 5)};
  SDL_RenderFillRectF(renderer, &area);
  return 0;
}

/* engine.line(color, x1, y1, x2, y2) */
static int line(lua_State *L) {
  use_color(L);
  SDL_RenderDrawLineF(renderer, coordinate(L, 2), coordinate(L, 3), coordinate(L, 4),
                      coordinate(L, 5));
  return 0;
}

static int title(lua_State *L) {
  SDL_SetWindowTitle(window, luaL_checkstring(L, 1));
  return 0;
}

/* engine.screenshot(path) saves what has been drawn in this frame, as a BMP file. */
static int screenshot(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  SDL_Surface *image = SDL_CreateRGBSurfaceWithFormat(0, WIDTH, HEIGHT, 24, SDL_PIXELFORMAT_BGR24);
  bool saved = image &&
               SDL_RenderReadPixels(renderer, NULL, image->format->format, image->pixels,
                                    image->pitch) == 0 &&
               SDL_SaveBMP(image, path) == 0;
  SDL_FreeSurface(image);
  return saved ? 0 : luaL_error(L, "cannot save the screenshot: %s", SDL_GetError());
}

static int quit(lua_State *L) {
  (void)L;
  SDL_PushEvent(&(SDL_Event){.type = SDL_QUIT});
  return 0;
}

/* The loop */

/* Returns false when it is time to stop. */
static bool handle_events(lua_State *L) {
  for (SDL_Event event; SDL_PollEvent(&event);) {
    if (event.type == SDL_QUIT)
      return false;
    if (event.type == SDL_KEYDOWN && !event.key.repeat) {
      lua_getglobal(L, "on_key");
      lua_pushstring(L, SDL_GetKeyName(event.key.keysym.sym));
      lua_call(L, 1, 0);
    } else if (event.type == SDL_MOUSEBUTTONDOWN) {
      lua_getglobal(L, "on_click");
      lua_pushinteger(L, event.button.x);
      lua_pushinteger(L, event.button.y);
      lua_call(L, 2, 0);
    }
  }
  return true;
}

static int play(lua_State *L) {
  static const luaL_Reg engine[] = {
      {"box", box}, {"line", line}, {"title", title}, {"quit", quit}, {"screenshot", screenshot},
      {NULL, NULL}};
  luaL_openlibs(L);
  gmprt_lua_open(L);
  luaL_newlib(L, engine);
  lua_setglobal(L, "engine");
  char **arguments = lua_touserdata(L, 1);
  lua_newtable(L);
  for (int i = 0; arguments[i]; i++) {
    lua_pushstring(L, arguments[i]);
    lua_rawseti(L, -2, i);
  }
  lua_setglobal(L, "arg");
  if (luaL_loadfile(L, arguments[0]) != LUA_OK)
    return lua_error(L);
  lua_call(L, 0, 0);
  for (Uint64 last = SDL_GetTicks64(); handle_events(L);) {
    Uint64 now = SDL_GetTicks64();
    lua_getglobal(L, "frame");
    lua_pushnumber(L, (lua_Number)(now - last) / 1000);
    lua_call(L, 1, 0);
    SDL_RenderPresent(renderer);
    last = now;
    Uint64 spent = SDL_GetTicks64() - now;
    SDL_Delay(spent < FRAME_MILLISECONDS ? (Uint32)(FRAME_MILLISECONDS - spent) : 0);
  }
  lua_getglobal(L, "on_quit");
  lua_call(L, 0, 0);
  return 0;
}

int main(int argc, char **argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: game examples/game/game.lua [OPTION VALUE]...\n");
    return 2;
  }
  if (SDL_Init(SDL_INIT_VIDEO) != 0 ||
      SDL_CreateWindowAndRenderer(WIDTH, HEIGHT, 0, &window, &renderer) != 0) {
    fprintf(stderr, "game: %s\n", SDL_GetError());
    return 1;
  }
  lua_State *L = luaL_newstate();
  if (!L)
    return 1;
  lua_pushcfunction(L, play);
  lua_pushlightuserdata(L, argv + 1);
  bool failed = lua_pcall(L, 1, 0, 0) != LUA_OK;
  if (failed)
    fprintf(stderr, "game: %s\n", lua_isstring(L, -1) ? lua_tostring(L, -1) : "error");
  lua_close(L);
  SDL_DestroyRenderer(renderer);
  SDL_DestroyWindow(window);
  SDL_Quit();
  return failed;
}
