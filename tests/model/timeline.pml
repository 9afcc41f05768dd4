// Operations subscribe to a stream's values, while the thread that runs its commands advances it.
// Each operation must go on exactly once.
#include "common.pml"

// Safeguards.
#define SECOND_LOOK 1       // subscribe() reads the word after it has stored least_subscribed_,
#define SUBSCRIBER_FENCE 2  // and that read does not pass the store.
#define WRITER_FENCE 3      // Nor does advance()'s read of least_subscribed_ pass its own store.
#define LEAST 4             // wake() keeps the least value of the subscribers that are left.

#define VALUES (2)
#define NOBODY (255)

byte word;
byte least = NOBODY;
bool locked;
bool subscribed[VALUES + 1];  // One operation waits for each value.
byte resumed[VALUES + 1];

// Timeline::subscribe.
proctype subscriber(byte value) {
  byte before, seen;
  lock(locked);
  before = least;
  seen = word;
  least = (value < before -> value : before);
  if
  :: HAS(SUBSCRIBER_FENCE) -> seen = (HAS(SECOND_LOOK) -> word : 0)
  :: else
  fi;
  if
  :: seen >= value -> least = before; resumed[value]++
  :: else -> subscribed[value] = true
  fi;
  locked = false
}

// Timeline::wake.
inline wake() {
  lock(locked);
  d_step {
    least = NOBODY;
    for (each : 1 .. VALUES) {
      if
      :: subscribed[each] && each <= value -> subscribed[each] = false; resumed[each]++
      :: subscribed[each] && each > value && each < least && HAS(LEAST) -> least = each
      :: else
      fi
    }
    locked = false
  }
}

// WorkerStream::run_next and StreamTimeline::advance.
proctype worker() {
  byte value, seen, each;
  for (value : 1 .. VALUES) {
    seen = least;
    word = value;
    if
    :: (HAS(WRITER_FENCE) -> least : seen) <= value -> wake()
    :: else
    fi
  }
}

init {
  atomic { choose_safeguards(); run subscriber(1); run subscriber(2); run worker() }
  timeout -> assert(resumed[1] == 1 && resumed[2] == 1)
}
