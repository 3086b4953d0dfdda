#include "core/operation_line.hpp"

#include <gtest/gtest.h>

#include "plan/log.hpp"

namespace haloconv::core {
namespace {

TEST(OperationLine, ALoggedOperationReadsBackWhole) {
  for (const char* line :
       {"norm kind=group dtype=bf16 rank=2 sizes=2x8x1x3x5 groups=4 eps=1e-05 factor=1 activation=leaky_relu slope=0.1 "
        "weight=1 saved=1 align=16 x_strides=120x15x0x5x1 y_strides=120x1x0x40x8",
        "copy x_type=f16 y_type=f16 mapping=reflect align=16 axes=2 0.x_size=5 0.y_size=7 0.x_stride=1 0.y_stride=1 "
        "0.mapped=1 0.pad=1 0.step=1 0.divisor=1 0.scale=1 1.x_size=3 1.y_size=3 1.x_stride=5 1.y_stride=7",
        "n=1 c=1 k=1 input=4 filter=3 stride=1 pad=1 dtype=f32 layout=first passes=w"}) {
    const std::string logged = "\r50% done" + plan::replay_command(parse_operation_line(line), 0, {.config = {"any"}});
    EXPECT_EQ(plan::operation_in(logged), line);
  }
  EXPECT_EQ(plan::operation_in("# copy the data on cpu first"), "");
}

}  // namespace
}  // namespace haloconv::core
