/* readers.c: counts the shares of a rwsem, so that a guard can tell whether its own is still held.
 *
 * A plain release (runlock, or a semaphore's release) does not say which share it is for, only that
 * the share was taken before it. So each plain release ends an epoch, and is charged to the latest
 * epoch that has shares. If a guard of that epoch is closed later, the release was meant for an
 * older share, and the charge moves there. A guard does nothing only if no share of its epoch or an
 * earlier one is left. So it never frees a later share, and no share is lost.
 *
 * One count for all earlier epochs would not do. If A's share is released, B and C take one each,
 * and one of those is released, then A's guard must do nothing while B's and C's still work.
 *
 * Invariants:
 *   - The rwsem's lock guards everything.
 *   - `epochs` has no more items than there are shares.
 */
#include "sync/sync.h"

static GMPRT_NOINLINE bool release_earlier(gmprt_readers *readers, uint64_t epoch) {
  gmprt_epoch_count *epochs = readers->epochs.items;
  size_t end = 0; /* Of the items that are of `epoch` or earlier. */
  for (size_t high = readers->epochs.count; end < high;) {
    size_t middle = end + (high - end) / 2;
    if (epochs[middle].epoch <= epoch)
      end = middle + 1;
    else
      high = middle;
  }
  if (end == 0)
    return false;
  if (--epochs[end - 1].count == 0)
    memmove(&epochs[end - 1], &epochs[end], (readers->epochs.count-- - end) * sizeof *epochs);
  readers->earlier--;
  readers->count--;
  return true;
}

bool gmprt_readers_release(gmprt_readers *readers, uint64_t epoch) {
  if (epoch != gmprt_load_relaxed(&readers->epoch) || readers->count == readers->earlier)
    return release_earlier(readers, epoch);
  readers->count--;
  return true;
}

/* Without memory the epoch goes on, which loses no share. */
bool gmprt_readers_release_any(gmprt_readers *readers) {
  uint64_t epoch = gmprt_load_relaxed(&readers->epoch);
  if (!gmprt_readers_release(readers, epoch))
    return false;
  if (readers->count > readers->earlier) {
    if (!gmprt_array_reserve(&readers->epochs, 1))
      return true;
    readers->epochs.items[readers->epochs.count++] =
        (gmprt_epoch_count){epoch, readers->count - readers->earlier};
    readers->earlier = readers->count;
  }
  gmprt_store_relaxed(&readers->epoch, epoch + 1);
  return true;
}
