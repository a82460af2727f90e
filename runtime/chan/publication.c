/* publication.c: making and freeing publications. publication.h has the invariant. */
#include "chan/publication.h"

void gmprt_publication_unpin(gmprt_publication *publication) {
  if (gmprt_refcount_release(&publication->pins))
    free(publication);
}

static void destroy(gmprt_object *object) {
  gmprt_publication *publication = (gmprt_publication *)object;
  if (publication->content)
    publication->content->destroy(publication->content);
  gmprt_publication_unpin(publication);
}

static void traverse(gmprt_object *object, gmprt_traversal *traversal) {
  const gmprt_publication *publication = (gmprt_publication *)object;
  gmprt_object_lock(object);
  if (publication->content)
    traversal->box(traversal, publication->content, 1);
  gmprt_object_unlock(object);
}

static void release_box(gmprt_box *box) {
  gmprt_release(gmprt_container_of(box, gmprt_publication, box));
}

bool gmprt_publication_wrap(gmprt_runtime *rt, gmprt_value *value) {
  static const gmprt_object_type type = {"publication", destroy, NULL, traverse};
  if (value->kind != GMPRT_BOX)
    return true;
  gmprt_publication *publication = malloc(sizeof *publication);
  if (!publication)
    return false;
  *publication = (gmprt_publication){.box = {release_box}, .content = value->as.box, .pins = 1};
  gmprt_object_init(&publication->object, &type, rt);
  gmprt_object_share(&publication->object);
  *value = (gmprt_value){.as.box = &publication->box, .kind = GMPRT_PUBLISHED};
  return true;
}

gmprt_box *gmprt_publication_unwrap(gmprt_publication *publication) {
  gmprt_object_lock(&publication->object);
  gmprt_box *content = publication->content;
  publication->content = NULL;
  gmprt_object_unlock(&publication->object);
  gmprt_release(publication);
  return content;
}

gmprt_value gmprt_published_content(gmprt_value value) {
  if (value.kind != GMPRT_PUBLISHED)
    return value;
  return (gmprt_value){.as.box = gmprt_publication_of(value)->content, .kind = GMPRT_BOX};
}
