// One of a policy's own tables: checks its names, and turns cells into rows for the log.
#pragma once

#include <functional>
#include <initializer_list>

#include "monitors/hardware.h"
#include "monitors/violation.h"
#include "sva/policy.h"

namespace monitors {

class OwnTable final : public sva::Table {
 public:
  using Writer = std::function<void(const TableShape&, const TableRow&)>;

  // Throws sva::CannotArm for a bad name.
  OwnTable(TableShape shape, const Hardware& hardware, const sva::Guest& guest, Writer writer);

  const TableShape& shape() const { return shape_; }
  void add(std::initializer_list<sva::Cell> row) override;

 private:
  TableShape shape_;
  const Hardware& hardware_;
  const sva::Guest& guest_;
  Writer writer_;
};

}  // namespace monitors
