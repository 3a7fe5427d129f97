" Relay, the tensor language. Where two matches start at one place, the later one wins.

if exists('b:current_syntax')
  finish
endif

" The dot is for operators such as nn.relu.
syntax iskeyword @,48-57,_,192-255,.

" Begin of what scripts/editor_syntax.py writes.
syntax keyword relayKeyword _ def else extern fn free_var if let match ref ref_read ref_write type
syntax keyword relayConstant True False None nullptr
syntax keyword relayType Tensor bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16
syntax keyword relayType bfloat16 float32 float64 int uint float uint1
syntax keyword relayOperator abs acos acosh add adv_index all annotation.cast_hint
syntax keyword relayOperator annotation.checkpoint annotation.compiler_begin
syntax keyword relayOperator annotation.compiler_end annotation.stop_fusion any arange argmax
syntax keyword relayOperator argmin argsort argwhere asin asinh atan atanh bitwise_and bitwise_not
syntax keyword relayOperator bitwise_or bitwise_xor broadcast_to broadcast_to_like cast cast_like
syntax keyword relayOperator ceil collapse_sum_like collapse_sum_to concatenate
syntax keyword relayOperator contrib_reverse_reshape copy cos cosh cumprod cumsum device_copy dft
syntax keyword relayOperator divide dyn.broadcast_to dyn.expand_dims dyn.full dyn.image.resize2d
syntax keyword relayOperator dyn.nn.pad dyn.nn.upsampling dyn.nn.upsampling3d dyn.one_hot dyn.ones
syntax keyword relayOperator dyn.reshape dyn.sparse_to_dense dyn.squeeze dyn.strided_slice dyn.tile
syntax keyword relayOperator dyn.topk dyn.zeros einsum equal erf exp expand_dims fast_erf fast_exp
syntax keyword relayOperator fast_tanh fixed_point_multiply fixed_point_multiply_per_axis floor
syntax keyword relayOperator floor_divide floor_mod full full_like gather gather_nd greater
syntax keyword relayOperator greater_equal image.affine_grid image.crop_and_resize image.dilation2d
syntax keyword relayOperator image.grid_sample image.resize image.resize1d image.resize2d
syntax keyword relayOperator image.resize3d invert_permutation isfinite isinf isnan
syntax keyword relayOperator layout_transform left_shift less less_equal log log10 log2 logical_and
syntax keyword relayOperator logical_not logical_or logical_xor matrix_set_diag max maximum
syntax keyword relayOperator meshgrid min minimum mod multiply ndarray_size negative
syntax keyword relayOperator nn.adaptive_avg_pool1d nn.adaptive_avg_pool2d nn.adaptive_avg_pool3d
syntax keyword relayOperator nn.adaptive_max_pool1d nn.adaptive_max_pool2d nn.adaptive_max_pool3d
syntax keyword relayOperator nn.attention nn.avg_pool1d nn.avg_pool2d nn.avg_pool2d_grad
syntax keyword relayOperator nn.avg_pool3d nn.batch_flatten nn.batch_matmul nn.batch_norm
syntax keyword relayOperator nn.batch_to_space_nd nn.bias_add nn.contrib_conv2d_NCHWc
syntax keyword relayOperator nn.contrib_conv2d_gemm_weight_transform
syntax keyword relayOperator nn.contrib_conv2d_gemm_without_weight_transform
syntax keyword relayOperator nn.contrib_conv2d_winograd_weight_transform
syntax keyword relayOperator nn.contrib_conv2d_winograd_without_weight_transform
syntax keyword relayOperator nn.contrib_conv3d_winograd_weight_transform
syntax keyword relayOperator nn.contrib_conv3d_winograd_without_weight_transform
syntax keyword relayOperator nn.contrib_dense_pack nn.contrib_depthwise_conv2d_NCHWc nn.conv1d
syntax keyword relayOperator nn.conv1d_transpose nn.conv2d nn.conv2d_backward_weight
syntax keyword relayOperator nn.conv2d_transpose nn.conv3d nn.conv3d_transpose nn.correlation
syntax keyword relayOperator nn.cross_entropy nn.cross_entropy_with_logits nn.deformable_conv2d
syntax keyword relayOperator nn.dense nn.depth_to_space nn.dilate nn.dropout nn.fast_softmax
syntax keyword relayOperator nn.fifo_buffer nn.global_avg_pool2d nn.global_max_pool2d nn.group_norm
syntax keyword relayOperator nn.instance_norm nn.l2_normalize nn.layer_norm nn.leaky_relu
syntax keyword relayOperator nn.log_softmax nn.lrn nn.matmul nn.max_pool1d nn.max_pool2d
syntax keyword relayOperator nn.max_pool2d_grad nn.max_pool3d nn.mirror_pad nn.nll_loss nn.pad
syntax keyword relayOperator nn.prelu nn.relu nn.softmax nn.space_to_batch_nd nn.space_to_depth
syntax keyword relayOperator nn.sparse_dense nn.upsampling nn.upsampling3d not_equal on_device
syntax keyword relayOperator one_hot ones ones_like power prod qnn.abs qnn.add qnn.avg_pool2d
syntax keyword relayOperator qnn.batch_matmul qnn.concatenate qnn.contrib_dense_pack qnn.conv2d
syntax keyword relayOperator qnn.conv2d_transpose qnn.dense qnn.dense_nbits qnn.dequantize qnn.elu
syntax keyword relayOperator qnn.erf qnn.exp qnn.gelu qnn.hardswish qnn.leaky_relu qnn.log
syntax keyword relayOperator qnn.micro_softmax qnn.mul qnn.quantize qnn.requantize qnn.rsqrt
syntax keyword relayOperator qnn.sigmoid qnn.simulated_dequantize qnn.simulated_quantize
syntax keyword relayOperator qnn.softmax qnn.sqrt qnn.subtract qnn.tanh random_normal
syntax keyword relayOperator random_uniform reinterpret relay.op.annotation.simulated_quantize
syntax keyword relayOperator repeat reshape reshape_like reverse_sequence right_shift round rsqrt
syntax keyword relayOperator scatter scatter_add scatter_elements scatter_nd searchsorted
syntax keyword relayOperator sequence_mask shape_of sigmoid sin sinh slice_like sliding_window sort
syntax keyword relayOperator sparse_fill_empty_rows sparse_reshape sparse_to_dense split sqrt
syntax keyword relayOperator squeeze stack stft strided_set strided_slice subtract sum take tan
syntax keyword relayOperator tanh topk transpose trilu trunc trunc_divide trunc_mod unique
syntax keyword relayOperator unravel_index variance vision.all_class_non_max_suppression
syntax keyword relayOperator vision.get_valid_counts vision.multibox_prior
syntax keyword relayOperator vision.multibox_transform_loc vision.non_max_suppression
syntax keyword relayOperator vision.proposal vision.regular_non_max_suppression vision.roi_align
syntax keyword relayOperator vision.roi_pool vision.yolo_reorg where zeros zeros_like
syntax match relayOperator /\<clip\>/
syntax match relayOperator /\<mean\>/
syntax match relayOperator /\<reverse\>/
syntax match relayOperator /\<sign\>/
syntax match relayOperator /\<tile\>/
" End of what scripts/editor_syntax.py writes.

syntax match relayKeyword /\%(\<match\)\@5<=?/
syntax match relayConstructor /\<\u\w*/
syntax match relayAttribute /\<\h\w*\ze *=[=>]\@!/
syntax match relayNumber /\<\%(\d\+\.\=\d*\|\.\d\+\)\%([eE][-+]\=\d\+\)\=\w*\|\.\d\+/
syntax match relayNumber /\<\%(inf\|nan\)f\%(16\|32\|64\)\=\>/
syntax match relayString /"[^"]*"\|'[^']*'/
syntax match relayMeta /\<meta\[[[:alnum:]_.]\+\]\[\d\+\]/
syntax match relayGlobal +@\%(\k\|/[*/]\@!\|-\w\@=\|::\)\++
syntax match relayVariable +%\%(\k\|-\|/\*\@!\|::\|:\d\@=\)\++
syntax match relayVariable /%\d\+\w\@!\|%"\%([^"\\]\|\\.\)*"/
syntax match relayVersion /#\[\s*version\s*=[^]]*\]\|^v0\.0\.\d\+/

syntax keyword relayTodo contained TODO FIXME
syntax match relayLineComment +//.*\|\%(^\|\s\)\zs# .*+ contains=relayTodo,@Spell
syntax region relayComment start=+/\*+ end=+\*/+ contains=relayComment,relayTodo,@Spell
" The name in a span= is any text, which may look as if it opened a comment.
syntax match relayTypeComment +/\* ty=[^*]*\*/\|/\* \%(ty=[^*=]*\)\=span=\%(\%( \*/\)\@!.\)* \*/+

" Nothing is looked for within the metadata.
syntax region relayMetadata matchgroup=relayVersion start=/^#\[metadata\]\|^METADATA:/
      \ matchgroup=relayMetadata end=/^}/

" Vim forgets a region after a very long line, and weights are very long lines.
syntax match relayMetadata /^\s\+".*/

syntax sync maxlines=500
syntax sync match relaySync grouphere relayMetadata /^\s\+"\w\+": /
syntax sync match relaySync grouphere NONE /^def @/

highlight default link relayAttribute Label
highlight default link relayComment Comment
highlight default link relayConstant Constant
highlight default link relayConstructor Structure
highlight default link relayGlobal Define
highlight default link relayKeyword Keyword
highlight default link relayLineComment Comment
highlight default link relayMeta Constant
highlight default link relayMetadata Comment
highlight default link relayNumber Number
highlight default link relayOperator Special
highlight default link relayString String
highlight default link relayTodo Todo
highlight default link relayType Type
highlight default link relayTypeComment Comment
highlight default link relayVariable Identifier
highlight default link relayVersion PreProc

let b:current_syntax = 'relay'
