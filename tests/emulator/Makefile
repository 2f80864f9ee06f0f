# Builds csrc/ for the host, under AddressSanitizer. __init__.py gives OUT and INCLUDES.
CSRC := ../../csrc
FLAGS := -std=c++17 -O1 -g1 -fPIC -fvisibility=hidden -fno-strict-aliasing -Iinclude
# Undefined behaviour includes a vector load from an address that is not aligned for it.
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
HEADERS := $(wildcard $(CSRC)/*.h $(CSRC)/*.cuh include/*.h)
OBJECTS := $(OUT)/bindings.o $(patsubst $(CSRC)/%.cu,$(OUT)/%.o,$(wildcard $(CSRC)/*.cu)) $(OUT)/fibers.o

$(OUT)/_cuda.so: $(OBJECTS)
	g++ -shared $(SANITIZE) $^ -o $@

$(OUT)/%.o: $(CSRC)/%.cu $(HEADERS)
	g++ $(FLAGS) $(SANITIZE) -x c++ -c $< -o $@

$(OUT)/bindings.o: $(CSRC)/bindings.cpp $(filter %.h,$(HEADERS))
	g++ $(FLAGS) $(INCLUDES) -c $< -o $@

$(OUT)/fibers.o: fibers.cpp $(filter %.h,$(HEADERS))
	g++ $(FLAGS) -O2 -fcf-protection=none -c $< -o $@
