/* task.c: a task's life, from its submission to the publishing of its outcome. Nothing here raises.
 *
 * Invariants:
 *   - The outcome, payload and failure do not change once the state is ENDED, but for being
 *     dropped when nobody can ask for them again.
 *   - `g` is set only while that goroutine lives, so the task's lock keeps it alive for a canceler.
 */
#include "task/tasks.h"

static void destroy(gmprt_object *object) {
  gmprt_task *task = (gmprt_task *)object;
  if (task->sets[GMPRT_POOL] && task->outcome == GMPRT_TASK_FAILED)
    gmprt_task_set_forget(task->sets[GMPRT_POOL], task);
  for (int kind = 0; kind < GMPRT_TASK_SET_KINDS; kind++)
    if (task->sets[kind])
      gmprt_release(task->sets[kind]);
  if (task->done)
    gmprt_release(task->done);
  gmprt_lua_failure_release(task->failure);
  if (task->conn)
    gmprt_release(task->conn);
  gmprt_value_drop(task->payload);
  gmprt_account_release(task->payer);
  gmprt_block_free(task, sizeof *task);
}

gmprt_task_state gmprt_task_state_of(gmprt_task *task) {
  gmprt_object_lock(&task->queue.object);
  gmprt_task_state state = task->state;
  gmprt_object_unlock(&task->queue.object);
  return state;
}

bool gmprt_task_is_canceled(gmprt_task *task) {
  gmprt_object_lock(&task->queue.object);
  bool canceled = task->canceled;
  gmprt_object_unlock(&task->queue.object);
  return canceled;
}

/* Under the lock, since a search for cycles may be reading it. */
void gmprt_task_drop_payload(gmprt_task *task) {
  if (task->payload.kind != GMPRT_BOX)
    return;
  gmprt_object_lock(&task->queue.object);
  gmprt_value payload = task->payload;
  task->payload.kind = GMPRT_NONE;
  gmprt_object_unlock(&task->queue.object);
  gmprt_value_drop(payload);
}

/* What a task returned or raised may refer to the task itself. */
static void shut(gmprt_object *object) {
  gmprt_task *task = (gmprt_task *)object;
  if (gmprt_task_state_of(task) != GMPRT_TASK_ENDED)
    return;
  gmprt_task_drop_payload(task);
  if (task->outcome == GMPRT_TASK_FAILED && task->sets[GMPRT_POOL])
    gmprt_task_set_forget(task->sets[GMPRT_POOL], task);
  gmprt_object_lock(object);
  gmprt_lua_failure *failure = task->failure;
  task->failure = NULL;
  gmprt_object_unlock(object);
  gmprt_lua_failure_release(failure);
}

void gmprt_task_traverse_failure(gmprt_traversal *traversal, gmprt_lua_failure *failure) {
  if (failure && failure->copy)
    traversal->box(traversal, failure->copy, atomic_load(&failure->references));
}

/* Until it has ended, whoever is responsible for it keeps it alive. */
static void traverse(gmprt_object *object, gmprt_traversal *traversal) {
  gmprt_task *task = (gmprt_task *)object;
  if (gmprt_task_state_of(task) != GMPRT_TASK_ENDED)
    return;
  gmprt_task_set *pool = task->outcome == GMPRT_TASK_FAILED ? task->sets[GMPRT_POOL] : NULL;
  bool owns_failure = !pool || !gmprt_task_set_may_raise(pool, task);
  gmprt_object_lock(object);
  for (int kind = 0; kind < GMPRT_TASK_SET_KINDS; kind++)
    traversal->object(traversal, task->sets[kind]);
  if (task->payload.kind == GMPRT_BOX)
    traversal->box(traversal, task->payload.as.box, 1);
  if (owns_failure)
    gmprt_task_traverse_failure(traversal, task->failure);
  gmprt_object_unlock(object);
}

static void share(gmprt_object *object) {
  gmprt_task *task = (gmprt_task *)object;
  if (task->g)
    task->g->remote_cancel = true;
}

static void goroutine_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_task *task = gmprt_container_of(owner, gmprt_task, owner);
  if (why == GMPRT_CLOSED && !task->failure)
    task->outcome = GMPRT_TASK_CANCELED;
  gmprt_task_end(heap, task);
}

gmprt_task *gmprt_task_new(gmprt_lua_heap *heap, gmprt_lua_site site, bool is_sibling) {
  static const gmprt_object_type type = {"task", destroy, shut, traverse, share};
  gmprt_task *task = gmprt_block_new_zeroed(&heap->blocks, sizeof *task);
  if (!task)
    return NULL;
  task->owner.ended = goroutine_ended;
  task->site = site;
  task->is_sibling = is_sibling;
  if (is_sibling && gmprt_unlikely(heap->base.worlds.count > 0)) {
    const gmprt_world *world = gmprt_lua_world_of_children(heap);
    task->world = world == &heap->base.root ? NULL : world;
  }
  gmprt_object_init(&task->queue.object, &type, heap->base.rt);
  gmprt_list_init(&task->queue.waiters);
  return task;
}

/* The caller holds the task's lock. */
static bool claim(gmprt_task *task) {
  bool queued = task->state == GMPRT_TASK_QUEUED;
  if (queued)
    task->state = GMPRT_TASK_CLAIMED;
  return queued;
}

bool gmprt_task_claim(gmprt_task *task) {
  gmprt_object_lock(&task->queue.object);
  bool claimed = claim(task);
  gmprt_object_unlock(&task->queue.object);
  return claimed;
}

/* A task set cancels its tasks one by one, and this one may have caught the error from another
 * before it was reached itself. Passing through the task sets' locks lets that finish. */
static bool was_asked_to_stop(gmprt_task *task) {
  for (int kind = 0; kind < GMPRT_TASK_SET_KINDS; kind++)
    if (task->sets[kind]) {
      gmprt_object_lock(&task->sets[kind]->queue.object);
      gmprt_object_unlock(&task->sets[kind]->queue.object);
    }
  return gmprt_task_is_canceled(task);
}

static bool family_is_canceled(const gmprt_lua_heap *heap) {
  return (gmprt_lua_current(heap)->in_family && atomic_load(&heap->family->canceled)) ||
         gmprt_world_has_canceled(heap->base.current);
}

const char *gmprt_task_traceback(const gmprt_task *task) {
  return task->failure ? task->failure->traceback : "(no traceback)";
}

void gmprt_task_catch(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task,
                      gmprt_lua_audience audience) {
  if (gmprt_lua_is_canceled(L, -1) && (was_asked_to_stop(task) || family_is_canceled(heap)))
    task->outcome = GMPRT_TASK_CANCELED;
  else
    task->failure = gmprt_lua_failure_new(L, heap, lua_gettop(L), audience);
}

/* Returns whether one of the waiters is bound to take the error. */
static bool publish(gmprt_heap *from, gmprt_task *task) {
  gmprt_queue *queue = &task->queue;
  gmprt_batch woken = {0};
  bool has_taker = false;
  gmprt_object_lock(&queue->object);
  task->state = GMPRT_TASK_ENDED;
  task->g = NULL;
  gmprt_chan *done = task->done;
  for (gmprt_waiter *waiter;
       !gmprt_list_is_empty(&queue->waiters) &&
       (waiter = gmprt_waitq_claim(&queue->object, &queue->waiters, GMPRT_OK));) {
    has_taker |= waiter->value.as.integer != 0;
    gmprt_batch_add(&woken, waiter->g);
  }
  gmprt_object_unlock(&queue->object);
  if (done)
    gmprt_chan_close(done);
  gmprt_wake_all(from, &woken);
  return has_taker;
}

/* Leaves the report held, for as long as somebody is bound to take the error. */
static void pass_failure_on(gmprt_lua_heap *heap, gmprt_task *task, bool has_taker) {
  gmprt_task_set *group = task->sets[GMPRT_GROUP];
  if (has_taker) /* It may be slow to run, but only the runtime's closing can stop it. */
    gmprt_store_relaxed(&task->has_taker, true);
  if (group && group->group.has_on_error && !task->is_handled)
    gmprt_group_post_error(heap, group, task);
  else if (!(has_taker && task->failure))
    gmprt_lua_failure_report(heap, task->failure, GMPRT_TASK_REPORT_DELAY);
}

void gmprt_task_end(gmprt_lua_heap *heap, gmprt_task *task) {
  if (task->outcome != GMPRT_TASK_RETURNED)
    gmprt_task_drop_payload(task);
  if (task->map)
    gmprt_map_leave(task);
  if (task->outcome == GMPRT_TASK_FAILED && !task->failure && heap)
    task->failure = gmprt_lua_failure_of_memory(heap);
  bool failed = task->outcome == GMPRT_TASK_FAILED;
  if (failed && task->failure) /* First, as whoever is woken may end the process. */
    gmprt_lua_failure_report(heap, task->failure, GMPRT_NEVER);
  bool has_taker = publish((gmprt_heap *)heap, task);
  if (failed)
    pass_failure_on(heap, task, has_taker);
  for (int kind = 0; kind < GMPRT_TASK_SET_KINDS; kind++)
    if (task->sets[kind])
      gmprt_task_set_leave(heap, task->sets[kind], task);
  gmprt_block_cache *outer = gmprt_blocks_collect_in(heap ? &heap->blocks : NULL);
  gmprt_release(task);
  gmprt_blocks_collect_in(outer);
}

void gmprt_task_drop(gmprt_lua_heap *heap, gmprt_task *task) {
  task->outcome = GMPRT_TASK_CANCELED;
  gmprt_task_end(heap, task);
}

bool gmprt_task_interrupt(gmprt_lua_heap *heap, gmprt_task *task) {
  gmprt_object_lock(&task->queue.object);
  task->canceled = true;
  if (task->g)
    gmprt_cancel((gmprt_heap *)heap, task->g);
  bool claimed = claim(task);
  gmprt_object_unlock(&task->queue.object);
  return claimed;
}

gmprt_status gmprt_task_wait_begin(gmprt_g *g, gmprt_task *task, bool takes_error,
                                   gmprt_time deadline) {
  gmprt_queue *queue = &task->queue;
  gmprt_status status = GMPRT_OK;
  gmprt_object_lock(&queue->object);
  if (task->state != GMPRT_TASK_ENDED)
    status = gmprt_wait_on(g, &queue->object, &queue->waiters, "task wait", deadline);
  if (status == GMPRT_PENDING)
    g->waiter.value = gmprt_integer(takes_error);
  gmprt_object_unlock(&queue->object);
  return status;
}
