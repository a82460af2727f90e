/* readers.c: telling whether a share of a rwsem is still out, when releases do not say whose they
 * are.
 *
 * A plain release is charged to the newest cohort. If a share of that cohort then comes back by its
 * epoch, the release was meant for an older one, and the charge moves there. So a share is refused
 * only if no reading of the releases leaves it out, and it never frees one of a later epoch.
 *
 * Invariants:
 *   - The rwsem's lock guards everything.
 *   - There are no more cohorts than shares.
 */
#include <string.h>

#include "sync/sync.h"

/* How many cohorts are of `epoch` or earlier. */
static size_t count_up_to(const gmprt_shares *shares, uint64_t epoch) {
  size_t low = 0;
  for (size_t high = shares->length; low < high;) {
    size_t middle = low + (high - low) / 2;
    if (shares->cohorts[middle].epoch <= epoch)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static GMPRT_NOINLINE bool return_earlier(gmprt_shares *shares, uint64_t epoch) {
  size_t end = count_up_to(shares, epoch);
  if (end == 0)
    return false;
  gmprt_cohort *cohort = &shares->cohorts[end - 1];
  if (--cohort->count == 0)
    memmove(cohort, cohort + 1, (shares->length-- - end) * sizeof *cohort);
  shares->earlier--;
  shares->count--;
  return true;
}

bool gmprt_shares_return(gmprt_shares *shares, uint64_t epoch) {
  if (epoch != gmprt_load_relaxed(&shares->epoch) || shares->count == shares->earlier)
    return return_earlier(shares, epoch);
  shares->count--;
  return true;
}

/* Makes a cohort of the present epoch's shares. False when out of memory. */
static GMPRT_NOINLINE bool add_cohort(gmprt_shares *shares) {
  if (shares->length == shares->room) {
    size_t room = shares->room ? 2 * shares->room : 4;
    gmprt_cohort *cohorts = realloc(shares->cohorts, room * sizeof *cohorts);
    if (!cohorts)
      return false;
    shares->cohorts = cohorts;
    shares->room = room;
  }
  shares->cohorts[shares->length++] =
      (gmprt_cohort){gmprt_load_relaxed(&shares->epoch), shares->count - shares->earlier};
  shares->earlier = shares->count;
  return true;
}

/* Without memory the epoch goes on, which loses no share. */
bool gmprt_shares_return_any(gmprt_shares *shares) {
  if (!gmprt_shares_return(shares, gmprt_load_relaxed(&shares->epoch)))
    return false;
  if (shares->count == shares->earlier || add_cohort(shares))
    gmprt_counter_add(&shares->epoch, 1);
  return true;
}
