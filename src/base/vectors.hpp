// Keeping vectors short.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

namespace ringlane::detail {

/// Sorts the items, and drops those that repeat.
template <class Vector>
void sort_unique(Vector& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

/// Appends an item. Stale ones are dropped only when the vector is about to grow, which keeps the
/// cost for each item constant.
template <class Item, class IsStale>
void push_and_prune(std::vector<Item>& items, Item item, IsStale is_stale) {
  if (items.size() == items.capacity()) {
    std::erase_if(items, is_stale);
    items.reserve(2 * items.size());
  }
  items.push_back(std::move(item));
}

}  // namespace ringlane::detail
