#include "policies/routing/progress.h"

#include "sva/state.h"

namespace policies::routing {

void Storing::visit(sva::StateVisitor& visitor) {
  visitor.field("stage", stage);
  visitor.field("file", file);
  visitor.field("descriptor", descriptor);
  visit_value(visitor, "image", image);
  visitor.field("offset", offset);
  visitor.field("written", written);
  visitor.field("changes", changes);
  visitor.field("result", result);
}

void Progress::visit(sva::StateVisitor& visitor) {
  visitor.field("counts", counts);
  visitor.field("purpose", purpose);
  visit_flag(visitor, "deferred", is_deferred);
  visit_flag(visitor, "for writing", opens_for_writing);
  visit_flag(visitor, "holds names", holds_names);
  for (std::string& path : paths) visit_value(visitor, "path", path);
  for (std::string& record : records) visit_value(visitor, "record", record);
  visit_value(visitor, "data", data);
  visit_optional(visitor, "storing", storing);
  visitor.field("stored", stored);
}

}  // namespace policies::routing
