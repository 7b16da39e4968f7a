# Leaves out what llama-cpp-python would compile and cgttrl never loads: the helpers of llama.cpp's programs, and vision.
set(LLAMA_BUILD_COMMON OFF)
set(LLAVA_BUILD OFF)
