_pool: &pool {operands: [input], dtypes: float}
_max: &max
  <<: *pool
  attrs: {kernel_size: ints, stride: [ints, null], padding: [ints, 0], dilation: [ints, 1], ceil_mode: [bool, false]}
  dtypes: numeric
_average: &average
  <<: *pool
  attrs:
    kernel_size: ints
    stride: [ints, null]
    padding: [ints, 0]
    ceil_mode: [bool, false]
    count_include_pad: [bool, true]
    divisor_override: [int, null]
  traits: [widens]
_adaptive_max: &adaptive_max {<<: *pool, attrs: {output_size: shape}, dtypes: numeric}
_adaptive_average: &adaptive_average {<<: *pool, attrs: {output_size: shape}, traits: [widens]}
_line: &line {samples: [{input: "n, 2, m + 3", kernel_size: 3, stride: 2, padding: 1, ceil_mode: true}]}
_plane: &plane {samples: [{input: "n, 2, 5, 7", kernel_size: [2, 3]}]}
_volume: &volume {samples: [{input: "n, 2, 3, 4", kernel_size: 2, stride: 1}]}
_to_line: &to_line {samples: [{input: "n, 2, m + 1", output_size: 3}]}
_to_plane: &to_plane {samples: [{input: "n, 2, 5, 6", output_size: [3, 2]}]}
_to_volume: &to_volume {samples: [{input: "n, 2, 3, 4", output_size: [1, null, 2]}]}

max_pool1d: {<<: [*max, *line], doc: "`max_pool2d` over one spatial axis."}
max_pool2d: {<<: [*max, *plane], doc: The largest element of each window. The first of equals gets the gradient.}
max_pool3d: {<<: [*max, *volume], doc: "`max_pool2d` over three spatial axes."}
avg_pool1d: {<<: [*average, *line], doc: "`avg_pool2d` over one spatial axis."}
avg_pool2d: {<<: [*average, *plane], doc: The mean of each window.}
avg_pool3d: {<<: [*average, *volume], doc: "`avg_pool2d` over three spatial axes."}

adaptive_max_pool1d: {<<: [*adaptive_max, *to_line], doc: "`adaptive_max_pool2d` over one spatial axis."}
adaptive_max_pool2d: {<<: [*adaptive_max, *to_plane], doc: The maxima of `output_size` bins. None keeps a size.}
adaptive_max_pool3d: {<<: [*adaptive_max, *to_volume], doc: "`adaptive_max_pool2d` over three spatial axes."}
adaptive_avg_pool1d: {<<: [*adaptive_average, *to_line], doc: "`adaptive_avg_pool2d` over one spatial axis."}
adaptive_avg_pool2d: {<<: [*adaptive_average, *to_plane], doc: The means of `output_size` bins. None keeps a size.}
adaptive_avg_pool3d: {<<: [*adaptive_average, *to_volume], doc: "`adaptive_avg_pool2d` over three spatial axes."}

first_max:
  doc: "`max`, except that the first of equal elements gets the whole derivative."
  namespace: internal
  operands: [x]
  attrs: {axis: axes}
  traits: [batched]
  samples: [{x: "n, 3, 19, 2", axis: [1, 3]}]
