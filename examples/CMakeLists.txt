find_package(CLI11 2 REQUIRED)
find_package(indicators REQUIRED)
find_package(ZLIB REQUIRED)

# Each example is one program, with what it needs of support/.
function(shoal_example name)
  add_executable(${name} ${name}.cpp ${ARGN})
  shoal_torch_program(${name})
  target_link_libraries(${name} PRIVATE CLI11::CLI11 indicators::indicators ZLIB::ZLIB)
  target_compile_definitions(${name} PRIVATE
    FASHION_MNIST_DIRECTORY="${PROJECT_SOURCE_DIR}/.deps/data/fashion-mnist")
endfunction()

shoal_example(fashion_mnist support/dataset.cpp support/flags.cpp support/progress.cpp)
shoal_example(federated support/dataset.cpp)
shoal_example(canary_audit)
