/* object.c: the references of objects, and the runtime's lists of those that are shared. */
#include "sched/scheduler.h"

void gmprt_objects_init(gmprt_runtime *rt) {
  atomic_init(&rt->references, GMPRT_OBJECT_SHARDS);
  for (int i = 0; i < GMPRT_OBJECT_SHARDS; i++) {
    gmprt_list_init(&rt->objects.shards[i].list);
    atomic_init(&rt->objects.shards[i].references, 1);
  }
}

void gmprt_objects_abandon(gmprt_runtime *rt) {
  for (int i = 0; i < GMPRT_OBJECT_SHARDS; i++) {
    gmprt_store_relaxed(&rt->objects.shards[i].lock.held, false);
    gmprt_list_init(&rt->objects.shards[i].list);
  }
}

/* The count reaches zero only after gmprt_close. Whoever raises it again has another reference to
 * the runtime meanwhile. The memory orders are those of refcount.h. */
static void retain_shard(gmprt_runtime *rt, gmprt_object_shard *shard) {
  if (gmprt_unlikely(atomic_fetch_add_explicit(&shard->references, 1, memory_order_relaxed) == 0))
    gmprt_refcount_retain(&rt->references);
}

static void release_shard(gmprt_runtime *rt, gmprt_object_shard *shard) {
  if (gmprt_unlikely(atomic_fetch_sub_explicit(&shard->references, 1, memory_order_acq_rel) == 1))
    gmprt_runtime_release(rt);
}

void gmprt_objects_release(gmprt_runtime *rt) {
  for (int i = 0; i < GMPRT_OBJECT_SHARDS; i++)
    release_shard(rt, &rt->objects.shards[i]);
}

static gmprt_object_shard *shard_of(const gmprt_object *object) {
  return &object->rt->objects.shards[object->shard];
}

/* If sysmon has taken the M's P, two threads use one shard for a while, which does no harm. */
static unsigned own_shard(const gmprt_runtime *rt) {
  const gmprt_m *m = gmprt_this_thread()->m;
  return m && m->rt == rt && m->p ? (unsigned)(m->p->index + 1) % GMPRT_OBJECT_SHARDS : 0;
}

int gmprt_object_shard_count(gmprt_runtime *rt) {
  int count = atomic_load(&rt->p_count) + 1;
  return count < GMPRT_OBJECT_SHARDS ? count : GMPRT_OBJECT_SHARDS;
}

void gmprt_object_init(gmprt_object *object, const gmprt_object_type *type, gmprt_runtime *rt) {
  *object = (gmprt_object){.type = type, .rt = rt, .references = 1};
  gmprt_lock_set_rank(&object->lock, OBJECT);
}

static bool is_listed(const gmprt_object *object) {
  return object->shared && (object->type->shut || object->type->traverse);
}

/* A local object ends with its heap. A shared one may outlive every heap, and even gmprt_close. */
void gmprt_object_share(gmprt_object *object) {
  if (object->shared)
    return;
  if (object->type->share)
    object->type->share(object);
  object->shared = true;
  object->shard = own_shard(object->rt);
  gmprt_object_shard *shard = shard_of(object);
  retain_shard(object->rt, shard);
  if (is_listed(object)) {
    gmprt_lock_acquire(&shard->lock);
    gmprt_list_append(&shard->list, &object->link);
    gmprt_lock_release(&shard->lock);
  }
}

/* Relaxed: the caller's own reference keeps the object alive, and its release publishes this. */
void gmprt_retain(void *pointer) {
  gmprt_object *object = pointer;
  if (!object->shared)
    gmprt_counter_add(&object->references, 1);
  else if (atomic_fetch_add_explicit(&object->references, 1, memory_order_relaxed) & GMPRT_WATCHED)
    atomic_fetch_and_explicit(&object->references, ~GMPRT_WATCHED, memory_order_relaxed);
}

static void destroy_now(gmprt_object *object) {
  gmprt_runtime *rt = object->rt;
  gmprt_object_shard *shard = object->shared ? shard_of(object) : NULL;
  object->type->destroy(object);
  if (shard)
    release_shard(rt, shard);
}

/* A channel may hold the last reference to a channel that holds the last to another, and so on. The
 * outermost call frees such a chain in a loop, so its length is not bound by the C stack. */
static GMPRT_NOINLINE void destroy(gmprt_object *object) {
  static _Thread_local gmprt_link *pending;
  if (is_listed(object)) {
    gmprt_lock_acquire(&shard_of(object)->lock);
    gmprt_list_remove(&object->link);
    gmprt_lock_release(&shard_of(object)->lock);
  }
  if (pending) {
    gmprt_list_append(pending, &object->link);
    return;
  }
  gmprt_link queue;
  gmprt_list_init(&queue);
  pending = &queue;
  destroy_now(object);
  while (!gmprt_list_is_empty(&queue)) {
    object = gmprt_container_of(queue.next, gmprt_object, link);
    gmprt_list_remove(&object->link);
    destroy_now(object);
  }
  pending = NULL;
}

void gmprt_release(void *pointer) {
  gmprt_object *object = pointer;
  bool was_last;
  if (object->shared) {
    was_last = gmprt_refcount_release(&object->references);
  } else {
    unsigned count = gmprt_load_relaxed(&object->references);
    gmprt_store_relaxed(&object->references, count - 1);
    was_last = count == 1;
  }
  if (gmprt_unlikely(was_last))
    destroy(object);
}

void gmprt_retain_many(void *pointer, unsigned count) {
  gmprt_object *object = pointer;
  if (atomic_fetch_add_explicit(&object->references, count, memory_order_relaxed) & GMPRT_WATCHED)
    atomic_fetch_and_explicit(&object->references, ~GMPRT_WATCHED, memory_order_relaxed);
}

/* Relaxed: the release that follows orders the caller's accesses. */
void gmprt_release_many(void *pointer, unsigned count) {
  if (count > 1)
    atomic_fetch_sub_explicit(&((gmprt_object *)pointer)->references, count - 1,
                              memory_order_relaxed);
  gmprt_release(pointer);
}

bool gmprt_release_unless_last(void *pointer) {
  gmprt_object *object = pointer;
  unsigned seen = atomic_load(&object->references);
  while (seen > 1 && !atomic_compare_exchange_weak(&object->references, &seen, seen - 1))
    continue;
  return seen > 1;
}

/* The lock cannot be held across `shut`, and the list may change meanwhile. So each object is moved
 * behind a cursor as it is reached. The cursor has no references, so no walk takes it. */
static void shut_shard(gmprt_object_shard *shard) {
  static const gmprt_object_type cursor_type = {"cursor"};
  gmprt_object cursor = {.type = &cursor_type}; /* Those before it are still to do. */
  gmprt_lock_acquire(&shard->lock);
  gmprt_list_append(&shard->list, &cursor.link);
  while (shard->list.next != &cursor.link) {
    gmprt_object *object = gmprt_container_of(shard->list.next, gmprt_object, link);
    gmprt_list_remove(&object->link);
    gmprt_list_append(&shard->list, &object->link);
    if (object->type->shut && gmprt_refcount_try_retain(&object->references)) {
      gmprt_lock_release(&shard->lock);
      object->type->shut(object);
      gmprt_release(object);
      gmprt_lock_acquire(&shard->lock);
    }
  }
  gmprt_list_remove(&cursor.link);
  gmprt_lock_release(&shard->lock);
}

void gmprt_objects_shut(gmprt_runtime *rt) {
  for (int i = gmprt_object_shard_count(rt); i-- > 0;)
    shut_shard(&rt->objects.shards[i]);
}

void gmprt_each_object(gmprt_runtime *rt, const gmprt_object_type *type,
                       void (*take)(gmprt_object *object, void *context), void *context) {
  for (int i = gmprt_object_shard_count(rt); i-- > 0;) {
    gmprt_object_shard *shard = &rt->objects.shards[i];
    gmprt_lock_acquire(&shard->lock);
    gmprt_list_each(link, &shard->list) {
      gmprt_object *object = gmprt_container_of(link, gmprt_object, link);
      if (object->type == type && gmprt_refcount_try_retain(&object->references))
        take(object, context);
    }
    gmprt_lock_release(&shard->lock);
  }
}
