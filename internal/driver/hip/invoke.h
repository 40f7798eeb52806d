// How the C files call the runtime.
#ifndef WEFT_HIP_INVOKE_H
#define WEFT_HIP_INVOKE_H

#include "calls.h"

// weft_hip is written only while the library is loaded.
extern struct weft_hip_runtime {
	int version;
#define FIELD(result, name, parameters) result(*name) parameters;
	HIP_FUNCTIONS(FIELD)
	HIP_NEWER_FUNCTIONS(FIELD)
} weft_hip;

// outcome clears the error of Weft's call, so that the application's next hipGetLastError does not
// return it.
static inline weft_hip_result outcome(hipError_t code, const char *call) {
	if (code != hipSuccess && weft_hip.hipPeekAtLastError() == code)
		(void)weft_hip.hipGetLastError();
	return (weft_hip_result){.code = code, .call = call};
}

#define CALL(function, ...) outcome(weft_hip.function(__VA_ARGS__), #function)

// CALL_ON is CALL with a device current. It then restores the thread's own device.
#define CALL_ON(device, function, ...) \
	({ \
		int own_ = device; \
		weft_hip_result result_ = CALL(hipGetDevice, &own_); \
		if (!result_.code && own_ != device) \
			result_ = CALL(hipSetDevice, device); \
		if (!result_.code) \
			result_ = CALL(function, __VA_ARGS__); \
		if (own_ != device) \
			(void)CALL(hipSetDevice, own_); \
		result_; \
	})

// MAKE_ON is CALL_ON for a function whose first parameter receives what it makes.
#define MAKE_ON(device, type, function, ...) \
	({ \
		type made_ = 0; \
		weft_hip_result making_ = CALL_ON(device, function, &made_, __VA_ARGS__); \
		making_.value = (uintptr_t)made_; \
		making_; \
	})

#endif
