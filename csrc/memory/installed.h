// The pools behind torch's allocator hooks: one for each GPU, made when it is first used.
#pragma once

#include "memory/stream_pool.h"

namespace jitkit::memory::installed {

StreamPool& at(int device);
void enter(Phase phase);
void leave(Phase phase);
void empty_cache();

}  // namespace jitkit::memory::installed
