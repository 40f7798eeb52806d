#include "invoke.h"

weft_hip_result weft_hip_create_stream(int device) {
	int least = 0, greatest = 0;
	weft_hip_result result = CALL_ON(device, hipDeviceGetStreamPriorityRange, &least, &greatest);
	if (result.code)
		return result;
	return MAKE_ON(device, hipStream_t, hipStreamCreateWithPriority, hipStreamNonBlocking, least);
}

weft_hip_result weft_hip_copy(int device, uintptr_t stream, uintptr_t dst, uintptr_t src, size_t n) {
	return CALL_ON(device, hipMemcpyAsync, (void *)dst, (void *)src, n, hipMemcpyDefault, (hipStream_t)stream);
}

weft_hip_result weft_hip_synchronize(int device, uintptr_t stream) {
	return CALL_ON(device, hipStreamSynchronize, (hipStream_t)stream);
}

weft_hip_result weft_hip_destroy_stream(int device, uintptr_t stream) {
	return CALL_ON(device, hipStreamDestroy, (hipStream_t)stream);
}

weft_hip_result weft_hip_create_event(int device) {
	return MAKE_ON(device, hipEvent_t, hipEventCreateWithFlags, hipEventDisableTiming);
}

weft_hip_result weft_hip_record_event(int device, uintptr_t event, uintptr_t stream) {
	return CALL_ON(device, hipEventRecord, (hipEvent_t)event, (hipStream_t)stream);
}

weft_hip_result weft_hip_query_event(int device, uintptr_t event) { return CALL_ON(device, hipEventQuery, (hipEvent_t)event); }

weft_hip_result weft_hip_stream_device(uintptr_t handle) {
	int device = 0;
	weft_hip_result result = {0};
	if (handle <= hipStreamPerThread)
		result = CALL(hipGetDevice, &device);
	else
		device = weft_hip.hipGetStreamDeviceId((hipStream_t)handle);
	if (device < 0)
		return (weft_hip_result){.code = hipErrorInvalidHandle, .call = "hipGetStreamDeviceId"};
	result.value = device;
	return result;
}

weft_hip_stream weft_hip_describe_stream(int device, uintptr_t handle) {
	hipStream_t stream = (hipStream_t)handle;
	hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
	int priority = 0;
	weft_hip_stream s = {.result = CALL_ON(device, hipStreamIsCapturing, stream, &status)};
	if (!s.result.code && handle > hipStreamPerThread)
		s.result = CALL_ON(device, hipStreamGetPriority, stream, &priority);
	s.capturing = status != hipStreamCaptureStatusNone;
	s.least_priority = priority > 0; // HIP has three: -1, 0 and 1
	return s;
}

weft_hip_result weft_hip_create_signal(int device, uint64_t **signal) {
	return CALL_ON(device, hipExtMallocWithFlags, (void **)signal, sizeof **signal, hipMallocSignalMemory);
}

weft_hip_result weft_hip_wait_for_signal(int device, uintptr_t stream, uint64_t *signal, uint64_t least) {
	return CALL_ON(device, hipStreamWaitValue64, (hipStream_t)stream, signal, least, hipStreamWaitValueGte, UINT64_MAX);
}
