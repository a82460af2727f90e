/* collisions.c: how badly the number keys of a table would collide in a copy of it.
 *
 * Lua seeds the hashes of strings, but not those of numbers. So a script can choose keys that share
 * one chain, and filling a table with those takes quadratic time. This repeats Lua's arithmetic,
 * and reads none of its structures.
 */
#include <math.h>

#include "vm/vm.h"

/* Of a float, Lua takes the exponent and the first 31 bits. */
static lua_Unsigned hash_of(lua_State *L, int index) {
  if (lua_isinteger(L, index))
    return (lua_Unsigned)lua_tointeger(L, index);
  int exponent;
  double leading = frexp(lua_tonumber(L, index), &exponent) * -(double)INT_MIN;
  unsigned sum = isfinite(leading) ? (unsigned)exponent + (unsigned)(int64_t)leading : 0;
  return sum <= INT_MAX ? sum : ~sum;
}

bool gmprt_vm_has_long_chain(lua_State *L, int table, size_t sequence, size_t pairs,
                             uint16_t longest) {
  size_t nodes = 2;
  while (nodes < pairs)
    nodes *= 2;
  int top = lua_gettop(L), walked = top + 2, key = top + 3;
  uint16_t *lengths = lua_newuserdatauv(L, nodes * sizeof *lengths, 0);
  memset(lengths, 0, nodes * sizeof *lengths);
  bool has = false;
  lua_pushvalue(L, table);
  for (size_t cursor = 0; !has && gmprt_vm_next(L, walked, &cursor);) {
    bool is_in_sequence =
        lua_isinteger(L, key) && (lua_Unsigned)lua_tointeger(L, key) - 1 < sequence;
    if (lua_type(L, key) == LUA_TNUMBER && !is_in_sequence)
      has = ++lengths[hash_of(L, key) % (nodes - 1)] > longest;
  }
  lua_settop(L, top);
  return has;
}
