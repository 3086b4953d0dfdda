#pragma once

// The layers that are not convolutions, in f32 on the host. Values are channels-last. Each gradient takes the layer's
// input and the gradient of its output. A NaN is passed on, never hidden.

#include <vector>

namespace mnist {

using Values = std::vector<float>;

// Over 2x2 squares of square images.
Values max_pool(const Values& input, int side, int channels);
Values max_pool_gradient(const Values& input, const Values& gradient, int side, int channels);

Values relu(Values input);
Values relu_gradient(const Values& input, Values gradient);

// Local response normalisation across five neighbouring channels.
Values normalise(const Values& input, int channels);
Values normalise_gradient(const Values& input, const Values& gradient, int channels);

Values softmax(Values input, int channels);

}  // namespace mnist
