"""What a device must have enabled for each of SPIR-V's capabilities and extensions.

The facts are those of Vulkan's registry, vk.xml. What every Vulkan 1.3 device has is left out,
and a feature that belongs to an extension goes by the extension's name.
"""

# By number: the capability's name, then the features and extensions of which it needs any one.
CAPABILITIES = {
    2: "Geometry geometryShader",
    3: "Tessellation tessellationShader",
    9: "Float16 shaderFloat16 VK_AMD_gpu_shader_half_float",
    10: "Float64 shaderFloat64",
    11: "Int64 shaderInt64",
    12: "Int64Atomics shaderBufferInt64Atomics shaderSharedInt64Atomics "
    "VK_EXT_shader_image_atomic_int64",
    22: "Int16 shaderInt16",
    23: "TessellationPointSize shaderTessellationAndGeometryPointSize",
    24: "GeometryPointSize shaderTessellationAndGeometryPointSize",
    25: "ImageGatherExtended shaderImageGatherExtended",
    27: "StorageImageMultisample shaderStorageImageMultisample",
    28: "UniformBufferArrayDynamicIndexing shaderUniformBufferArrayDynamicIndexing",
    29: "SampledImageArrayDynamicIndexing shaderSampledImageArrayDynamicIndexing",
    30: "StorageBufferArrayDynamicIndexing shaderStorageBufferArrayDynamicIndexing",
    31: "StorageImageArrayDynamicIndexing shaderStorageImageArrayDynamicIndexing",
    32: "ClipDistance shaderClipDistance",
    33: "CullDistance shaderCullDistance",
    34: "ImageCubeArray imageCubeArray",
    35: "SampleRateShading sampleRateShading",
    39: "Int8 shaderInt8",
    41: "SparseResidency shaderResourceResidency",
    42: "MinLod shaderResourceMinLod",
    45: "SampledCubeArray imageCubeArray",
    48: "ImageMSArray shaderStorageImageMultisample",
    52: "InterpolationFunction sampleRateShading",
    53: "TransformFeedback VK_EXT_transform_feedback",
    54: "GeometryStreams VK_EXT_transform_feedback",
    57: "MultiViewport multiViewport",
    69: "ShaderLayer shaderOutputLayer",
    70: "ShaderViewportIndex shaderOutputViewportIndex",
    4165: "CoreBuiltinsARM VK_ARM_shader_core_builtins",
    4422: "FragmentShadingRateKHR VK_KHR_fragment_shading_rate",
    4423: "SubgroupBallotKHR VK_EXT_shader_subgroup_ballot",
    4427: "DrawParameters shaderDrawParameters VK_KHR_shader_draw_parameters",
    4428: "WorkgroupMemoryExplicitLayoutKHR VK_KHR_workgroup_memory_explicit_layout",
    4429: "WorkgroupMemoryExplicitLayout8BitAccessKHR VK_KHR_workgroup_memory_explicit_layout",
    4430: "WorkgroupMemoryExplicitLayout16BitAccessKHR VK_KHR_workgroup_memory_explicit_layout",
    4431: "SubgroupVoteKHR VK_EXT_shader_subgroup_vote",
    4433: "StorageBuffer16BitAccess storageBuffer16BitAccess VK_KHR_16bit_storage",
    4434: "UniformAndStorageBuffer16BitAccess uniformAndStorageBuffer16BitAccess "
    "VK_KHR_16bit_storage",
    4435: "StoragePushConstant16 storagePushConstant16 VK_KHR_16bit_storage",
    4436: "StorageInputOutput16 storageInputOutput16 VK_KHR_16bit_storage",
    4439: "MultiView multiview VK_KHR_multiview",
    4441: "VariablePointersStorageBuffer variablePointersStorageBuffer VK_KHR_variable_pointers",
    4442: "VariablePointers variablePointers VK_KHR_variable_pointers",
    4447: "SampleMaskPostDepthCoverage VK_EXT_post_depth_coverage",
    4448: "StorageBuffer8BitAccess storageBuffer8BitAccess",
    4449: "UniformAndStorageBuffer8BitAccess uniformAndStorageBuffer8BitAccess",
    4450: "StoragePushConstant8 storagePushConstant8",
    4472: "RayQueryKHR VK_KHR_ray_query",
    4478: "RayTraversalPrimitiveCullingKHR VK_KHR_ray_tracing_pipeline VK_KHR_ray_query",
    4479: "RayTracingKHR VK_KHR_ray_tracing_pipeline",
    5009: "ImageGatherBiasLodAMD VK_AMD_texture_gather_bias_lod",
    5010: "FragmentMaskAMD VK_AMD_shader_fragment_mask",
    5013: "StencilExportEXT VK_EXT_shader_stencil_export",
    5015: "ImageReadWriteLodAMD VK_AMD_shader_image_load_store_lod",
    5016: "Int64ImageEXT VK_EXT_shader_image_atomic_int64",
    5055: "ShaderClockKHR VK_KHR_shader_clock",
    5249: "SampleMaskOverrideCoverageNV VK_NV_sample_mask_override_coverage",
    5251: "GeometryShaderPassthroughNV VK_NV_geometry_shader_passthrough",
    5254: "ShaderViewportIndexLayerEXT VK_EXT_shader_viewport_index_layer VK_NV_viewport_array2",
    5255: "ShaderViewportMaskNV VK_NV_viewport_array2",
    5260: "PerViewAttributesNV VK_NVX_multiview_per_view_attributes",
    5265: "FragmentFullyCoveredEXT VK_EXT_conservative_rasterization",
    5266: "MeshShadingNV VK_NV_mesh_shader",
    5282: "ImageFootprintNV VK_NV_shader_image_footprint",
    5283: "MeshShadingEXT VK_EXT_mesh_shader",
    5284: "FragmentBarycentricKHR VK_NV_fragment_shader_barycentric "
    "VK_KHR_fragment_shader_barycentric",
    5288: "ComputeDerivativeGroupQuadsNV VK_NV_compute_shader_derivatives "
    "VK_KHR_compute_shader_derivatives",
    5291: "ShadingRateNV VK_NV_shading_rate_image VK_EXT_fragment_density_map",
    5302: "RuntimeDescriptorArray runtimeDescriptorArray",
    5303: "InputAttachmentArrayDynamicIndexing shaderInputAttachmentArrayDynamicIndexing",
    5304: "UniformTexelBufferArrayDynamicIndexing shaderUniformTexelBufferArrayDynamicIndexing",
    5305: "StorageTexelBufferArrayDynamicIndexing shaderStorageTexelBufferArrayDynamicIndexing",
    5306: "UniformBufferArrayNonUniformIndexing shaderUniformBufferArrayNonUniformIndexing",
    5307: "SampledImageArrayNonUniformIndexing shaderSampledImageArrayNonUniformIndexing",
    5308: "StorageBufferArrayNonUniformIndexing shaderStorageBufferArrayNonUniformIndexing",
    5309: "StorageImageArrayNonUniformIndexing shaderStorageImageArrayNonUniformIndexing",
    5310: "InputAttachmentArrayNonUniformIndexing shaderInputAttachmentArrayNonUniformIndexing",
    5311: "UniformTexelBufferArrayNonUniformIndexing "
    "shaderUniformTexelBufferArrayNonUniformIndexing",
    5312: "StorageTexelBufferArrayNonUniformIndexing "
    "shaderStorageTexelBufferArrayNonUniformIndexing",
    5336: "RayTracingPositionFetchKHR VK_KHR_ray_tracing_position_fetch",
    5340: "RayTracingNV VK_NV_ray_tracing",
    5341: "RayTracingMotionBlurNV VK_NV_ray_tracing_motion_blur",
    5345: "VulkanMemoryModel vulkanMemoryModel",
    5346: "VulkanMemoryModelDeviceScope vulkanMemoryModelDeviceScope",
    5347: "PhysicalStorageBufferAddresses bufferDeviceAddress VK_EXT_buffer_device_address",
    5350: "ComputeDerivativeGroupLinearNV VK_NV_compute_shader_derivatives "
    "VK_KHR_compute_shader_derivatives",
    5357: "CooperativeMatrixNV VK_NV_cooperative_matrix",
    5363: "FragmentShaderSampleInterlockEXT VK_EXT_fragment_shader_interlock",
    5372: "FragmentShaderShadingRateInterlockEXT VK_EXT_fragment_shader_interlock "
    "VK_NV_shading_rate_image",
    5373: "ShaderSMBuiltinsNV VK_NV_shader_sm_builtins",
    5378: "FragmentShaderPixelInterlockEXT VK_EXT_fragment_shader_interlock",
    5379: "DemoteToHelperInvocationEXT shaderDemoteToHelperInvocation "
    "VK_EXT_shader_demote_to_helper_invocation",
    5381: "RayTracingOpacityMicromapEXT VK_EXT_opacity_micromap",
    5383: "ShaderInvocationReorderNV VK_NV_ray_tracing_invocation_reorder",
    5584: "IntegerFunctions2INTEL VK_INTEL_shader_integer_functions2",
    5612: "AtomicFloat32MinMaxEXT VK_EXT_shader_atomic_float2",
    5613: "AtomicFloat64MinMaxEXT VK_EXT_shader_atomic_float2",
    5616: "AtomicFloat16MinMaxEXT VK_EXT_shader_atomic_float2",
    6016: "DotProductInputAllKHR shaderIntegerDotProduct VK_KHR_shader_integer_dot_product",
    6017: "DotProductInput4x8BitKHR shaderIntegerDotProduct VK_KHR_shader_integer_dot_product",
    6018: "DotProductInput4x8BitPackedKHR shaderIntegerDotProduct "
    "VK_KHR_shader_integer_dot_product",
    6019: "DotProductKHR shaderIntegerDotProduct VK_KHR_shader_integer_dot_product",
    6020: "RayCullMaskKHR VK_KHR_ray_tracing_maintenance1",
    6022: "CooperativeMatrixKHR VK_KHR_cooperative_matrix",
    6033: "AtomicFloat32AddEXT VK_EXT_shader_atomic_float",
    6034: "AtomicFloat64AddEXT VK_EXT_shader_atomic_float",
    6095: "AtomicFloat16AddEXT VK_EXT_shader_atomic_float2",
}

_SAME_NAME = """
    AMD_gcn_shader AMD_gpu_shader_half_float AMD_gpu_shader_int16 AMD_shader_ballot
    AMD_shader_early_and_late_fragment_tests AMD_shader_explicit_vertex_parameter
    AMD_shader_fragment_mask AMD_shader_image_load_store_lod AMD_shader_trinary_minmax
    AMD_texture_gather_bias_lod EXT_fragment_shader_interlock EXT_mesh_shader
    EXT_shader_stencil_export GOOGLE_decorate_string GOOGLE_hlsl_functionality1 GOOGLE_user_type
    KHR_compute_shader_derivatives KHR_cooperative_matrix KHR_fragment_shader_barycentric
    KHR_fragment_shading_rate KHR_ray_query KHR_ray_tracing_position_fetch KHR_shader_clock
    KHR_workgroup_memory_explicit_layout NVX_multiview_per_view_attributes
    NV_compute_shader_derivatives NV_cooperative_matrix NV_fragment_shader_barycentric
    NV_geometry_shader_passthrough NV_mesh_shader NV_ray_tracing NV_sample_mask_override_coverage
    NV_shader_image_footprint NV_shader_sm_builtins NV_shader_subgroup_partitioned
    NV_viewport_array2 QCOM_image_processing
"""
EXTENSIONS = {
    **{f"SPV_{name}": f"VK_{name}" for name in _SAME_NAME.split()},
    "SPV_EXT_fragment_invocation_density": "VK_EXT_fragment_density_map",
    "SPV_EXT_physical_storage_buffer": "VK_EXT_buffer_device_address",
    "SPV_EXT_shader_atomic_float16_add": "VK_EXT_shader_atomic_float2",
    "SPV_EXT_shader_atomic_float_add": "VK_EXT_shader_atomic_float",
    "SPV_EXT_shader_atomic_float_min_max": "VK_EXT_shader_atomic_float2",
    "SPV_EXT_shader_image_int64": "VK_EXT_shader_image_atomic_int64",
    "SPV_INTEL_shader_integer_functions": "VK_INTEL_shader_integer_functions2",
    "SPV_KHR_post_depth_coverage": "VK_EXT_post_depth_coverage",
    "SPV_KHR_ray_cull_mask": "VK_KHR_ray_tracing_maintenance1",
    "SPV_KHR_ray_tracing": "VK_KHR_ray_tracing_pipeline",
    "SPV_KHR_shader_ballot": "VK_EXT_shader_subgroup_ballot",
    "SPV_KHR_subgroup_vote": "VK_EXT_shader_subgroup_vote",
    "SPV_NV_shader_invocation_reorder": "VK_NV_ray_tracing_invocation_reorder",
    "SPV_NV_shading_rate": "VK_NV_shading_rate_image",
}
